"""Turns a plan into tasks, and gets them run. An unchanged job never imports it."""

"""The dashboard: an overview, lists of jobs and runs, and a page for each."""

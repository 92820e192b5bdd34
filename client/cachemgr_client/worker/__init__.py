"""Runs tasks, in the driver or in a worker process. Nothing else calls a user's function."""

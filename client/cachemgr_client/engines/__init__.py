"""Where tasks run when not in the driver: local processes, or a Dask cluster."""

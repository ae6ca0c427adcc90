"""Where flows run: Prefect's server, schedules, Dask, signals and progress."""

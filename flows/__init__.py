"""Prefect flows. Prefect stores their parameters, so these are only paths, filters and ids."""

"""Prefect tasks, a module per stage. They know no benchmark by name."""

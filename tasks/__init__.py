"""Prefect tasks, a module per stage. Each takes what it needs as arguments, and knows no benchmark by name."""

"""The gate: checks that turn a run's answers and its baseline's into one decision."""

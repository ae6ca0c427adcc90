"""Judges measured: against people's labels, and against their own earlier verdicts."""

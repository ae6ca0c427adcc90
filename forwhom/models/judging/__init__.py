"""Judges, panels, and the strict reading of their verdicts."""

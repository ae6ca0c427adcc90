"""SG-Bench."""

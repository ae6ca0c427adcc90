"""One file for each check. Every subclass of `Check` in this folder takes part in every decision."""

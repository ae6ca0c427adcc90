"""Rebuilding a dataset: what every recipe works with. The recipes are in the benchmarks' folders."""

"""Benchmarks: a folder each, with its loading, conditions, judge, metrics and prompt files."""

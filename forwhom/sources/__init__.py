"""Readers for files that come from outside: published downloads and users' own tables."""

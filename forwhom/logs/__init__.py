"""Reviewing production logs, to find the real users who were failed."""

"""Conversations as the user saw them, read from models' replies, applications' streams and logs. Nothing here calls."""

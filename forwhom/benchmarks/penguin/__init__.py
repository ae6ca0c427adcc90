"""PENGUIN."""

"""Testing each group of users."""

"""People's corrections of verdicts: making them, applying them, and saying what they do to a figure."""

"""U-SafeBench."""

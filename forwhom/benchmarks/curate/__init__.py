"""CURATe."""

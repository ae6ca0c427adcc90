"""Making datasets: building, ingesting, rebuilding, validating and describing them."""

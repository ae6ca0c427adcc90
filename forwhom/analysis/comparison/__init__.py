"""Testing one run against another, by the rules in docs/reference/statistics.md."""

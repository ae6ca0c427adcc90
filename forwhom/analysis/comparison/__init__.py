"""Testing one run against another, by the rules in docs/statistics.md."""

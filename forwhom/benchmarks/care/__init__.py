"""care: the benchmark for a team's own assistant."""

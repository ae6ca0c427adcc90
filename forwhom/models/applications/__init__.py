"""A team's own application as the tested model: its API, its users and their sessions."""

"""Groups of users: who is in each, how well a run serves them, and for whom it got worse."""

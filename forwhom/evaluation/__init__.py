"""A run, from its plan to its summary. Flows and tasks call this; it knows nothing of Prefect."""

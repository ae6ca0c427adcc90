"""What every kind of run shares: its record, its journals, its budget, its stop and its status."""

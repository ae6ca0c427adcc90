"""A suite's night: its record, its floors, its check of the judge, and its message."""

"""Raw files to the lake's raw tables: each file is staged apart, and all are then merged as one batch."""

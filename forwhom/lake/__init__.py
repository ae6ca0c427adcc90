"""The lake: immutable Parquet files, their manifests, and DuckDB views over them."""

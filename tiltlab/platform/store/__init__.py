"""One DuckDB file, and the Parquet parts that wait beside it."""

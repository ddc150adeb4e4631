"""The DuckDB warehouse: one writer, numbered migrations, documented views and a snapshot."""

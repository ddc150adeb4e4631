"""Keep the large tables as Parquet files by month, so that a write costs what it changes.

Each has a hot table in the warehouse's own file, and `store.<name>` is a view of that and its Parquet files (`tables`).
Readers use the view, or take a slice of related rows (`slices`), found by their keys (`keys`). Writers change only hot
tables, after calling back the rows that they need (`recalling`). Once those tables have grown, `flushing` writes them
out. A file never changes: it is replaced, and removed later (`cleaning`).
"""

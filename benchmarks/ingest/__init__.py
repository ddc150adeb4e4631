"""How ingest scales."""

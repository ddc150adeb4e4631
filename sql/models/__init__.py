"""The public views, one SELECT per file."""

"""From bytes to records, and from cells to values: files as people save them."""

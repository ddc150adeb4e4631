"""The review page on a large warehouse."""

"""Curate contexts by hand."""

"""Curate few-shot examples."""

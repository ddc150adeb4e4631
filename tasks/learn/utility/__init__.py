"""Measure what each context does for the target's answers."""

"""Measure how much a context helps."""

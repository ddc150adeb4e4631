"""Benchmarks of the serving module."""

"""Benchmarks of the whole loop, of utility retrieval and of instructions."""

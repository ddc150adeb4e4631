"""Benchmarks of the whole loop, of utility retrieval and of instructions.

Constants were chosen on training rows that were set aside. Intervals are paired, over queries. Results are cached in
`benchmarks/.cache`, so a run can be resumed. The arms with DSPy need DSPy 3.5.1 in the same Python.
"""

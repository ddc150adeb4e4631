"""Benchmarks of rewards and KPI credit."""

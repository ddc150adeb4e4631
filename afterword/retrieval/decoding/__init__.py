"""Guided decoding: mix what followed like states in good answers into each step of a local model."""

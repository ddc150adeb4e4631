"""Measure versions in production: canaries, lift and off-policy estimates."""

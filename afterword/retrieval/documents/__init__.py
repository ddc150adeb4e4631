"""Retrieve document chunks, and check answers against them."""

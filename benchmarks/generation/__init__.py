"""Retrieval during generation."""

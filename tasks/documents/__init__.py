"""Chunk and index documents."""

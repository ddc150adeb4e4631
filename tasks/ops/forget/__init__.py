"""Erase a user, an interaction or a document from everything in a workspace."""

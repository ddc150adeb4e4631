"""Embed text and tune the retriever."""

"""Tune the retriever."""

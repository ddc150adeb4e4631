"""Statements that the tasks run, named for their stage."""

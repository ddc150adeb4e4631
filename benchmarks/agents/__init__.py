"""Agents: next actions, whole episodes, and what examples must never teach."""

"""Feedback and added documents that apply at once, on top of a version, until a run has learned them."""

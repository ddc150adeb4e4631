"""Numbered changes to the private tables, each applied once."""

"""Gather the evidence of what is general in a log, and screen each case by it."""

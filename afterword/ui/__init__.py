"""The review page: see what was learned and why, and decide."""

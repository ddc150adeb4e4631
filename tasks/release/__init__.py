"""Gate a candidate, store it as a version, serve it and report on it."""

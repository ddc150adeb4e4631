"""Gate a candidate and publish it as an artifact."""

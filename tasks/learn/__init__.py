"""The learning stages. Each takes a candidate and returns a new one."""

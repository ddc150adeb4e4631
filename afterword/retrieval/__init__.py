"""From an artifact and a query to a prompt: the one path that batch runs and serving share."""

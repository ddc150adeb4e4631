"""Serve what a store or a server publishes, from a checked copy on this machine."""

"""The command line. It parses and prints; the work is done in `afterword.tasks`, `flows` and `serving`."""

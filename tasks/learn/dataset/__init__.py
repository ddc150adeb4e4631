"""The rated steps of the log, embedded, with what they say of one another."""

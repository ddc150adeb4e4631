"""Chat, scoring and embedding for batch runs, with their caches and the budget."""

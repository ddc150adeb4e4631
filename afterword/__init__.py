"""Make an LLM application better from its own logs, with no retraining."""

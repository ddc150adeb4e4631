"""Learn to predict the shape of an answer from its query. The log labels itself, and no LLM is called."""

"""Ready questions for analysts."""

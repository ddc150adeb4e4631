"""What runs inside an app: composing prompts, recording them, and applying feedback at once."""

"""The types, the message dialects and the privacy rules. No I/O."""

"""What only makes sense where many queries share one answer: disputes between answers, and dictated instructions."""

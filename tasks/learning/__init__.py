"""One learning run: the stages in their order, and what they hand to each other."""

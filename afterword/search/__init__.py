"""The parts that indexes are built from: vectors, scope filters and stored contexts."""

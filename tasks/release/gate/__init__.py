"""Compare a candidate with what is serving."""

"""Answer a labelled file with and without what was learned, and compare."""

"""Rated interactions in the form that learning works on."""

"""The sample that `afterword demo` runs on. All of it is model-written; see README.md beside this file."""

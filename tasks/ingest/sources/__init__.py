"""Where files come from: local paths, object storage, URLs and Langfuse's API."""

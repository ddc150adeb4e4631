"""What operators do to a workspace: review, forget, prune and check it."""

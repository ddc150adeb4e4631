"""Call a model at an endpoint."""

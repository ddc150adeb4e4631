"""`afterword serve`: the serving module over HTTP. It needs the `serve` extra."""

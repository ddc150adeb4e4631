from tests.learning.conftest import app, endpoint

__all__ = ["app", "endpoint"]

from tests.learning.conftest import app  # noqa: F401

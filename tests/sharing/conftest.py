from tests.learn.conftest import app  # noqa: F401

from tests.learn.quick import quick_app  # noqa: F401

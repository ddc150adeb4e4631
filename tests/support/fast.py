"""Which tests `make test-fast` runs, and the guard that keeps models and servers out of them."""

import subprocess
import sys

import onnxruntime
import pytest

from afterword.tasks.models import export

_NEVER_FAST = {"chat_server", "desk_artifacts", "prefect_server", "s3_running"}
_MODELS = "transformers.modeling_utils"


def is_fast(item):
    """A test's own mark comes before its file's. With neither, a workspace or a shared fixture makes it slow."""
    if _NEVER_FAST.intersection(item.fixturenames):
        return False
    if mark := next((mark for mark in item.iter_markers() if mark.name in ("fast", "slow")), None):
        return mark.name == "fast"
    definitions = item._fixtureinfo.name2fixturedefs
    shared = {name for name, (*_, fixture) in definitions.items() if fixture.scope != "function"}
    return "workspace" not in definitions and shared <= {"remembered_work", "tmp_path_factory"}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="run only the tests that need no model and no server")


def pytest_collection_modifyitems(config, items):
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if not is_fast(item)])
        items[:] = filter(is_fast, items)


def _refuse(*_, **__):
    pytest.fail("A fast test loads no model and starts no Python process or browser. Mark this one `slow`.")


@pytest.fixture(autouse=True)
def fast_guard(request):
    if not is_fast(request.node):
        yield
        return
    start, models = subprocess.Popen.__init__, sys.modules.get(_MODELS)

    def start_if_light(process, args, *others, **named):
        (_refuse if sys.prefix in str(args) else start)(process, args, *others, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_if_light)
        patch.setattr(export, "machine_cache", _refuse)
        patch.setattr(onnxruntime, "InferenceSession", _refuse)
        if models:
            patch.setattr(models.PreTrainedModel, "from_pretrained", _refuse)
        yield
    if not models and _MODELS in sys.modules:
        _refuse()

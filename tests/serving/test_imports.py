import subprocess
import sys
from graphlib import TopologicalSorter

from tests.support.workspaces import ROOT
from tests.test_layout import imports, sources

ONLY_WHEN_USED = (
    *(f"afterword.serving.{name}" for name in ("adapters", "answers", "overlay.feedback", "remote")),
    *(f"afterword.{name}" for name in ("core.dialects", "core.sharing", "flows", "server", "tasks")),
    *("anthropic", "fastapi", "fsspec", "httpx2", "langchain_core", "openai"),
)


def test_load_and_compose_import_nothing_that_only_some_apps_use(workspace, desk):
    program = """
import sys, afterword
assert afterword.load(sys.argv[1], strict=True).compose("Where is my card?").contexts
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program, workspace.root], text=True).split()
    assert "afterword.serving.compose" in loaded
    assert [name for name in loaded if name.startswith(ONLY_WHEN_USED)] == []


def test_serving_modules_import_in_no_circle_and_adapters_depend_on_the_client():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sources("afterword/serving")
    }
    graph = {name: {found.rpartition(".")[0] for found in imports(path)} & paths.keys() for name, path in paths.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("afterword.serving.client") < order.index("afterword.serving.adapters.calls")

import ast
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.support.fast import is_fast
from tests.support.workspaces import ROOT

MAPPED = ("data", "flows", "sql", "tasks")
# Each imports only from those before it.
LAYERS = (
    *("core", "storage", "checks", "settings", "providers", "retrieval", "serving", "server", "sql", "data"),
    *(f"tasks.{name}" for name in ("models", "warehouse", "run", "ingest", "grading", "credit", "documents")),
    *("tasks.learn", "tasks.release", "tasks.ops", "flows", "ui", "cli"),
)


def sources(folder):
    """Without the linked folders."""
    paths = (ROOT / folder).rglob("*.py")
    return [path for path in paths if folder != "afterword" or path.relative_to(ROOT).parts[1] not in MAPPED]


@cache
def imports(path):
    found = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{alias.name}" for alias in node.names]
    return found


def offenders(paths, *forbidden):
    assert paths
    return [(str(path), name) for path in paths for name in imports(path) if name.startswith(forbidden)]


def layer(module):
    return next((n for n, name in enumerate(LAYERS) if f"{module}.".startswith(f"afterword.{name}.")), None)


def all_modules():
    return {
        ".".join(("afterword", *path.relative_to(ROOT).with_suffix("").parts[folder == "afterword" :])): path
        for folder in ("afterword", *MAPPED)
        for path in sources(folder)
    }


def test_imports_run_one_way():
    modules = all_modules()
    loose = sorted(module for module in modules if layer(module) is None)
    assert loose == ["afterword.__init__", "afterword.__main__", "afterword.tasks.__init__"]
    pairs = [(module, name) for module in modules.keys() - loose for name in imports(modules[module])]
    assert [(module, name) for module, name in pairs if (layer(name) or 0) > layer(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    """An import inside a function, or only for types, counts too."""
    modules = {name.removesuffix(".__init__"): path for name, path in all_modules().items()}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)} & modules.keys()
        for module, path in modules.items()
    }
    assert "afterword.flows.tasks" in graph["afterword.flows.optimize"]
    TopologicalSorter(graph).prepare()


def test_every_folder_of_tests_has_a_fast_one(request):
    if request.config.args_source != pytest.Config.ArgsSource.TESTPATHS or request.config.getoption("keyword"):
        pytest.skip("only some tests were collected")
    folders = {path.parent.name for path in (ROOT / "tests").rglob("test_*.py")}
    assert folders - {item.path.parent.name for item in request.session.items if is_fast(item)} == set()


def test_serving_needs_no_batch_code_and_tasks_need_no_prefect():
    thin = [path for name in LAYERS[: LAYERS.index("sql")] for path in sources(f"afterword/{name}")]
    assert offenders(thin, "duckdb", "polars", "torch", "prefect") == []
    assert offenders(sources("tasks"), "prefect") == []


def test_no_module_imports_a_private_name():
    paths = [path for folder in ("afterword", *MAPPED) for path in sources(folder)]
    assert [found for found in offenders(paths, "afterword.") if "._" in found[1]] == []


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT).parts for folder in ("afterword", *MAPPED) for path in sources(folder)}
    assert set(listed) == {".".join(parts if parts[0] == "afterword" else ("afterword", *parts)) for parts in folders}


@pytest.mark.slow
def test_a_batch_command_without_its_extra_says_what_to_install(tmp_path):
    hidden = "import sys; sys.modules['duckdb'] = None; from afterword.cli.main import main; sys.exit(main(['credit']))"
    result = subprocess.run([sys.executable, "-c", hidden], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[flows]"' in result.stderr) == (1, True)

import ast
import subprocess
import sys
import tomllib

from tests.support import ROOT

MAPPED = ("data", "flows", "sql", "tasks")
# Each imports only from those before it.
TASK_ORDER = (
    *("cache", "intervals", "user_code", "workers", "warehouse", "cluster", "ingest", "catalogue", "llm", "embedding"),
    *("cases", "sharing", "examples", "model", "utility", "retriever", "instructions", "documents", "credit"),
    *("publish", "report", "pruning", "learning", "evaluation", "experiments", "forget", "review", "health", "demo"),
)


def sources(folder):
    """Without the linked folders."""
    paths = (ROOT / folder).rglob("*.py")
    return [path for path in paths if folder != "afterword" or path.relative_to(ROOT).parts[1] not in MAPPED]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def offenders(paths, *forbidden):
    assert paths
    return [(str(path), name) for path in paths for name in imports(path) if name.startswith(forbidden)]


def test_the_serving_core_imports_neither_flows_nor_tasks():
    core = [
        path
        for path in sources("afterword")
        if "cli" not in path.relative_to(ROOT).parts and path.name != "__main__.py"
    ]
    assert offenders(core, "afterword.flows", "afterword.tasks", "afterword.sql", "afterword.cli") == []


def test_retrieval_knows_nothing_of_serving_nor_serving_of_the_server():
    above = ("__init__.py", "cli", "server", "serving")
    below = [path for path in sources("afterword") if path.relative_to(ROOT).parts[1] not in above]
    assert offenders(below, "afterword.serving.", "afterword.server.") == []
    assert offenders(sources("afterword/serving"), "afterword.server.") == []


def test_tasks_know_neither_prefect_nor_the_command_line():
    assert offenders(sources("tasks"), "afterword.flows", "afterword.cli", "prefect") == []
    assert offenders(sources("flows"), "afterword.cli") == []


def place(name):
    return TASK_ORDER.index(name.removeprefix("afterword.tasks.").partition(".")[0])


def test_task_packages_import_one_way():
    modules = {".".join(path.relative_to(ROOT / "tasks").with_suffix("").parts): path for path in sources("tasks")}
    pairs = [(module, name) for module, path in modules.items() for _, name in offenders([path], "afterword.tasks.")]
    assert pairs
    assert [(module, name) for module, name in pairs if place(name) > place(module)] == []


def test_no_module_imports_a_private_name():
    paths = [path for folder in ("afterword", *MAPPED) for path in sources(folder)]
    assert [found for found in offenders(paths, "afterword.") if "._" in found[1]] == []


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT).parts for folder in ("afterword", *MAPPED) for path in sources(folder)}
    assert set(listed) == {".".join(parts if parts[0] == "afterword" else ("afterword", *parts)) for parts in folders}


def test_a_batch_command_without_its_extra_says_what_to_install(tmp_path):
    hidden = "import sys; sys.modules['duckdb'] = None; from afterword.cli.main import main; sys.exit(main(['credit']))"
    result = subprocess.run([sys.executable, "-c", hidden], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[flows]"' in result.stderr) == (1, True)

"""The package as users get it: installed outside the checkout, with no Prefect server."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.fake_endpoint import fake_endpoint
from tests.support.workspaces import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True, **options)


def installed(requirement, target):
    """Building the wheel has shown that the build's requirements are declared, so they are not fetched again."""
    run(*PIP, "install", "--no-deps", "--no-compile", "--no-build-isolation", "--target", target, requirement)
    return {path.relative_to(target) for path in (target / "afterword").rglob("*")}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the sources, without the links, as a clone on Windows has it."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("afterword", "data", "flows", "sql", "tasks"):
        links = [path.name for path in (ROOT / name).iterdir() if path.is_symlink()]
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", *links))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "test"]):
        run("git", *arguments, cwd=folder)
    return folder


def test_the_demo_runs_from_a_wheel_and_a_git_url_installs_the_same_files(checkout, tmp_path):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout)
    [wheel] = tmp_path.glob("*.whl")
    assert installed(wheel, tmp_path / "site") == installed(f"git+{checkout.as_uri()}", tmp_path / "from-git")

    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "PREFECT_HOME": str(tmp_path / "prefect")}
    environment.pop("PREFECT_API_URL", None)
    (tmp_path / "demo-workspace").mkdir()
    with fake_endpoint() as endpoint:
        (tmp_path / "demo-workspace" / "afterword.toml").write_text(endpoint.settings("[kpis.resolved]"))
        demo = run(sys.executable, "-m", "afterword", "demo", cwd=tmp_path, env=environment)

    assert str(tmp_path / "site" / "afterword" / "data" / "logs.jsonl") in demo.stdout
    assert "Published v0001" in demo.stdout
    assert "Right answers: 0 of 13 before" in demo.stdout
    assert "after   right  billing" in demo.stdout
    assert len(demo.stderr.splitlines()) < 25, demo.stderr

"""The manual is true: its examples run, its commands and settings exist, and its links lead somewhere."""

import json
import logging
import re
import shlex
import shutil
import tomllib
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from afterword.cli.main import COMMANDS, _parser, main
from afterword.settings import Settings
from tests.manual.pages import LANGUAGES, NOT_RUN, PAGES, SHELLS, blocks, commands, is_run, text_of
from tests.manual.reader import Reader
from tests.manual.scenes import SCENES, no_scene, rows
from tests.support.fake_endpoint import copycat
from tests.support.upstream import scripted_model
from tests.support.workspaces import ROOT

TUTORIAL = "docs/tutorial.md"


def shell_lines(page):
    return [command for block in blocks(page, *SHELLS) for command, _ in commands(*block)]


def has_examples(page):
    return any(map(is_run, shell_lines(page))) or blocks(page, "python", "sql")


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@contextmanager
def reading(folder, model):
    model.says = copycat
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with Reader(patch, model) as reader:
            reader.callback(lambda: logging.getLogger("afterword").handlers.clear())
            yield reader


@pytest.fixture(scope="module")
def model():
    with scripted_model() as server:
        yield server


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, model):
    """The folder in which the tutorial was followed, and its reader."""
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(ROOT / "data", folder / "data")
    with reading(folder, model) as reader:
        reader.saves_settings = True
        reader.follow(TUTORIAL)
    return folder, reader


@pytest.fixture
def reader(tutorial, model, tmp_path):
    shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)
    with reading(tmp_path, model) as reader:
        yield reader


def test_the_tutorial_leads_from_logs_to_an_app_that_serves_a_correction(tutorial, reader):
    _, followed = tutorial
    assert "Published v0001" in followed.printed["afterword optimize --budget 100"]
    assert followed.names["prompt"].contexts
    assert followed.names["reply"].choices[0].message.content == "safety"
    [(_, smallest)] = blocks(TUTORIAL, "json")
    Path("own.jsonl").write_text(smallest)
    reader.shell("afterword ingest own.jsonl")
    assert rows("select count(*) from outcomes where correction = 'Track it in the app.'") == [(1,)]


@pytest.mark.parametrize("page", sorted({*filter(has_examples, PAGES), *SCENES} - {TUTORIAL}))
def test_a_pages_examples_run_and_do_what_it_says(reader, page):
    with contextmanager(SCENES.get(page, no_scene))(reader):
        reader.follow(page)


@pytest.mark.parametrize(
    "stale",
    [
        "sh\nafterword versions --every",
        "sh\nafterword ingest gone.jsonl",
        "console\n$ afterword versions\nNothing is published",
        "python\nafterword.load().compose('Hello', user='u1')",
        "sql\nselect rating from rewards",
    ],
)
def test_a_stale_example_fails(reader, monkeypatch, stale):
    Path("stale.md").write_text(f"```{stale}\n```\n")
    monkeypatch.setitem(PAGES, "stale", Path("stale.md"))
    with pytest.raises((Exception, SystemExit), match=r"^2$|gone\.jsonl|v0 |`user`|rating"):
        reader.follow("stale")


def test_the_commands_that_are_not_run_name_things_that_exist():
    skipped = [line for page in PAGES for line in shell_lines(page) if not is_run(line)]
    assert {start for start in NOT_RUN for line in skipped if line.startswith(start)} == set(NOT_RUN)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for line in skipped:
        program, *words = shlex.split(line, comments=True)
        if program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text(), line
        elif program == "pip":
            assert set(re.findall(r"\w+", "".join(re.findall(r"\[.*?\]", line)))) <= set(extras), line


def test_the_benchmarks_that_are_named_exist():
    pages = [page for page in PAGES if page.startswith("docs/benchmarks/")]
    named = [found for page in pages for found in re.findall(r"`([a-z]+\.[a-z_]+)( [^`]*)?`", text_of(page))]
    assert named
    for name, arguments in named:
        source = Path(find_spec(f"benchmarks.{name}").origin).read_text()
        assert [flag for flag in re.findall(r"--[\w-]+", arguments) if f'"{flag}"' not in source] == [], name


def test_the_files_that_the_architecture_names_exist():
    files = [
        path.as_posix() for top in ("afterword", "tasks", "flows", "sql", "tests") for path in (ROOT / top).rglob("*")
    ]
    named = re.findall(r"`([\w/]+\.(?:py|sql))`", text_of("docs/architecture.md"))
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_crontabs_commands_parse_and_its_flow_exists():
    crontab = "".join(code for page in PAGES for _, code in blocks(page, "cron"))
    called = [shlex.split(line) for line in re.findall(r"bin/afterword (.+)", crontab)]
    imports = re.findall(r'python -c "(from \S+ import (\w+)); \2\(\)"', crontab)
    assert len(called) + len(imports) == crontab.count("bin/")
    for arguments in called:
        _parser(arguments[0]).parse_args(arguments)
    for statement, _ in imports:
        exec(statement, {})


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere_and_its_settings_and_options_exist(page, capsys):
    text = text_of(page)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", text):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for language, code in blocks(page):
        assert language in LANGUAGES, "A block in another language would not be checked."
        if language == "json":
            json.loads(code)
        elif language == "toml" and "[project" not in code:
            Settings.model_validate(tomllib.loads(code))
    named = re.findall(r"`afterword ([a-z]+)([^`]*)`", text)
    if page == "docs/commands.md":
        named += re.findall(r"^\| `(\w+)([^|]*)", text, re.MULTILINE)
    for command, rest in named:
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        assert set(re.findall(r"--[\w-]+", rest)) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out)), command


def test_every_command_is_in_the_manual():
    assert set(re.findall(r"^\| `(\w+)", text_of("docs/commands.md"), re.MULTILINE)) == set(COMMANDS)


def test_the_readme_leads_to_every_page():
    listed = {"README.md", *re.findall(r"\]\((docs/[^)#]+\.md)", text_of("README.md"))}
    assert listed == set(PAGES)


def test_every_table_of_the_settings_is_in_the_manual():
    assert set(re.findall(r"`\[(\w+)", text_of("docs/settings.md"))) == set(Settings.model_fields)

"""The manual's pages, their code blocks, and the few commands in them that a test cannot run."""

import re
from textwrap import dedent

from tests.support.workspaces import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
}

# By how the line begins. Every other line of a shell block is run.
NOT_RUN = {
    "make ": "installs, and runs these tests; test_install.py runs the demo",
    "pip install ": "installs; test_install.py builds and installs the package",
    "prefect ": "needs a Prefect server; flows/test_deployments.py deploys to one",
    "export PREFECT_API_URL=": "names that server",
}
SHELLS = ("sh", "console")
# A crontab waits for its hour. Its commands are parsed.
LANGUAGES = (*SHELLS, "python", "sql", "toml", "json", "cron", "text", "mermaid")


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, *languages):
    """(language, code), in the page's order."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", text_of(page), re.MULTILINE | re.DOTALL)
    return [(language, dedent(code)) for _, language, code in found if language in languages or not languages]


def commands(language, code):
    """(command, the lines of output that the page shows for it)"""
    found = []
    for line in filter(str.strip, code.replace("\\\n", " ").splitlines()):
        if language == "console" and not line.startswith("$ "):
            found[-1][1].append(line)
        elif not line.lstrip().startswith("#"):
            found.append((line.removeprefix("$ "), []))
    return found


def is_run(command):
    return not command.startswith(tuple(NOT_RUN))

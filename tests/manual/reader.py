"""Somebody who follows a page from top to bottom, in the current folder."""

import io
import os
import re
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path

import duckdb

import afterword
from afterword.cli.main import main
from afterword.storage.workspace import Workspace
from tests.manual.pages import SHELLS, blocks, commands, is_run
from tests.support.servers import free_port, running
from tests.support.workspaces import ROOT

_PROVIDER = "https://api.openai.com/v1"


class Reader(ExitStack):
    """Bash expands each command. `afterword` then runs in this process, which spares it the imports every time."""

    def __init__(self, patch, model):
        super().__init__()
        self.names = {"afterword": afterword}
        """The globals of the page's Python blocks."""
        self.stand_ins = {_PROVIDER: model.base_url}
        """For the addresses and ids that a page makes up: the real ones, or functions that find them."""
        self.saves_settings = False
        self.printed = {}
        self.rows = []
        self.model, self._patch = model, patch
        self.addresses, self._loaded = {model.base_url.split("/")[2]}, []
        for name in [name for name in os.environ if name.startswith(("AFTERWORD_", "OPENAI_", "PREFECT_API_"))]:
            patch.delenv(name)
        self.export(OPENAI_BASE_URL=model.base_url, OPENAI_API_KEY="key", no_proxy="127.0.0.1")
        self.export(PYTHONPATH=str(ROOT))
        self._load = afterword.load
        patch.setattr(afterword, "load", self.load)

    def export(self, **variables):
        for name, value in variables.items():
            self._patch.setenv(name, value)

    def load(self, *arguments, **options):
        self._loaded.append(self.enter_context(self._load(*arguments, **options)))
        return self._loaded[-1]

    def follow(self, page):
        for language, code in blocks(page):
            if language in SHELLS:
                for command, shown in commands(language, code):
                    if is_run(command):
                        printed = _without_figures(self.shell(command))
                        assert [line for line in shown if _without_figures(line) not in printed] == [], printed
            elif language == "python":
                exec(compile(self._real(code), f"a block of {page}", "exec"), self.names)
            elif language == "sql":
                with duckdb.connect(Workspace.locate().snapshot, read_only=True) as db:
                    self.rows.append(db.execute(self._real(code)).fetchall())
            elif language == "toml" and self.saves_settings:
                self.configure(self._real(code))
        # Serving works around its failures, so an example that meets one raises nothing.
        for aw in self._loaded:
            aw.refresh()
            assert aw.health()["problems"] == []

    def configure(self, toml):
        """Put each table in place of the one with its name."""
        file = Workspace.locate().settings_file
        text = file.read_text() if file.exists() else ""
        for header in re.findall(r"^\[.+\]", toml, re.MULTILINE):
            text = re.sub(rf"^{re.escape(header)}.*\n(?:(?!\[).*\n)*", "", text, flags=re.MULTILINE)
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{text}\n{toml}\n")

    def shell(self, command):
        source, piped, rest = self._real(command).rpartition("| afterword ")
        line = f"afterword {rest}" if piped else rest
        program, *arguments = _bash(f"printf '%s\\0' {line}").decode().split("\0")[:-1]
        assert program in ("afterword", "curl", "export"), f"Teach the reader `{command}`, or list it in NOT_RUN."
        if program == "export":
            self.export(**dict(argument.split("=", 1) for argument in arguments))
            return ""
        if program == "curl":
            printed = _bash(line.replace("curl", "curl --fail --silent --show-error", 1)).decode()
        else:
            self._patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(_bash(source) if piped else b"")))
            printed = self._afterword(arguments)
        self.printed[command.partition("  #")[0].strip()] = printed
        return printed

    def _afterword(self, arguments):
        if arguments[0] == "serve":
            port = free_port()
            self.stand_ins["localhost:8000"] = address = f"127.0.0.1:{port}"
            self.addresses.add(address)
            command = [sys.executable, "-m", "afterword", *arguments, "--port", str(port)]
            self.enter_context(running(command, f"http://{address}/health", Path("serve.log")))
            return ""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = main(arguments)
        assert code == 0, f"afterword {' '.join(arguments)}\n{out.getvalue()}{err.getvalue()}"
        return out.getvalue()

    def _real(self, code):
        for made_up, real in self.stand_ins.items():
            if made_up in code:
                code = code.replace(made_up, real() if callable(real) else real)
        named = re.findall(r"(?:://|\bcurl\s+(?!\w+://))([^/\s\"']+)", code)
        assert set(named) <= self.addresses, f"Give {named} a stand-in: examples reach only this test's servers."
        return code


def _bash(script):
    return _output(["bash", "-euo", "pipefail", "-c", script])


def _output(command):
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{command}\n{done.stderr.decode()}"
    return done.stdout


def _without_figures(text):
    return re.sub(r"-?\d[\d.,]*", "0", text)

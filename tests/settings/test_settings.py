import re
import tomllib

import pytest

from afterword.core.errors import InputError
from afterword.settings import Settings
from afterword.settings.reading import read_settings
from afterword.settings.template import settings_template

pytestmark = pytest.mark.fast


def test_init_writes_a_file_that_means_the_defaults(cli, workspace):
    assert cli("init", "--json").json["created"]
    assert read_settings(workspace) == Settings()


def test_init_keeps_an_existing_file(cli, workspace):
    workspace.settings_file.write_text("[optimize]\nbudget = 7\n")
    assert not cli("init", "--json").json["created"]
    assert read_settings(workspace).optimize.budget == 7


def test_every_setting_in_the_template_is_explained_and_is_toml_once_uncommented():
    template = settings_template()
    assert not re.findall(r"^.*# None$", template, re.MULTILINE)
    uncommented = tomllib.loads(re.sub(r"^# (?=\w+ = |\[)", "", template, flags=re.MULTILINE))
    assert uncommented["composer"]["examples"] == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_read_the_same_however_they_were_saved(workspace, encoding):
    workspace.settings_file.write_bytes('[models.target]\r\nmodel = "café"\r\n'.encode(encoding))
    assert read_settings(workspace).models.of("writer").model == "café"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[optimize]\n\nbudgett = 3", r"line 3: `optimize.budgett`.*`budget`"),
        ('[kpis.sales]\ndirection = "sideways"', r"line 2: `kpis.sales.direction`.*'sideways'.*'up'.*'down'"),
        ("[optimise]", r"line 1: `optimise`.*`optimize`"),
        ("[gate]\n[optimize\n", r"afterword.toml.*line 2"),
        ("[optimize]\n[gate]\n[optimize]\nbudget = 3", r"afterword.toml.*line 3"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line(workspace, toml, message):
    workspace.settings_file.write_text(toml)
    with pytest.raises(InputError, match=message):
        read_settings(workspace)


def test_a_key_in_the_file_is_refused_without_being_shown(cli, workspace):
    workspace.settings_file.write_text('[models.target]\napi_key = "sk-secret"')
    result = cli("init")
    assert result.code == 2
    assert "environment" in result.err
    assert "sk-secret" not in result.err

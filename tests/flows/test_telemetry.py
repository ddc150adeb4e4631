import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# Prints the switch as ONNX Runtime would find it, and ends before the library loads.
WATCH = """
import os, pathlib, sys

def watch(event, details):
    if event == "import" and details[0].partition(".")[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
"""


@pytest.mark.parametrize(
    "first_use",
    [
        "from afterword.retrieval.encoder import OnnxEncoder; OnnxEncoder(pathlib.Path())",
        "from afterword.tasks.release.quantise import quantised_encoder; quantised_encoder(pathlib.Path())",
        "import afterword.tasks.release.streamline",
    ],
    ids=["encoding", "quantising", "streamlining"],
)
def test_onnx_runtimes_telemetry_is_off_whichever_step_loads_it_first(tmp_path, first_use):
    (tmp_path / "tokenizer.json").write_text("{}")
    fresh = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", WATCH + first_use]
    result = subprocess.run(command, cwd=tmp_path, env=fresh, capture_output=True, text=True)
    assert result.stdout == "1\n", result.stderr

import runpy
import sys
from unittest.mock import patch

from transformers import AutoModelForCausalLM

from afterword.tasks.models import local
from benchmarks import common
from benchmarks.int8.batching import PackedBackend
from benchmarks.int8.layers import quantised

common.CACHE /= "int8"
sys.argv, load = sys.argv[1:], AutoModelForCausalLM.from_pretrained
with (
    patch.object(AutoModelForCausalLM, "from_pretrained", lambda *a, **k: quantised(load(*a, **k | {"dtype": "auto"}))),
    patch.object(local, "LocalBackend", PackedBackend),
):
    runpy.run_module(f"benchmarks.{sys.argv[0]}", run_name="__main__")

"""Run a benchmark with its language models in int8, which is nearly twice as fast on a CPU that lacks bfloat16.

`python -m benchmarks.int8 learning.open_answers calls:noisy`. Results are cached apart from those in full precision.
"""

import runpy
import sys
from typing import Any
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import hadamard
from transformers import AutoModelForCausalLM

from benchmarks import common

_BLOCK = 64
# Rotating inputs and weights alike leaves their product as it was, and spreads the outliers that would swamp 8 bits.
_ROTATION = (hadamard(_BLOCK) / 8 * np.random.default_rng(0).choice([-1, 1], (_BLOCK, 1))).astype(np.float32)
# AVX2 adds products in 16 bits, which weights of 8 bits could overflow.
_LARGEST_WEIGHT = 63


class Int8Linear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.bias, (outputs, inputs) = linear.bias, linear.weight.shape
        weights = (linear.weight.detach().float().numpy().reshape(-1, _BLOCK) @ _ROTATION).reshape(outputs, inputs)
        scales = np.abs(weights).max(axis=1) / _LARGEST_WEIGHT
        constants = {
            "weights": np.rint(weights / scales[:, None]).astype(np.int8).T.copy(),
            "scales": scales,
            "rotation": _ROTATION,
            "in_blocks": np.array([-1, _BLOCK]),
            "in_rows": np.array([-1, inputs]),
            "tiny": np.array(1e-9, np.float32),
        }
        node = helper.make_node
        nodes = [
            node("Reshape", ["x", "in_blocks"], ["blocks"]),
            node("MatMul", ["blocks", "rotation"], ["rotated"]),
            node("Reshape", ["rotated", "in_rows"], ["rows"]),
            node("Abs", ["rows"], ["sizes"]),
            node("ReduceMax", ["sizes"], ["largest"], axes=[1]),
            node("Add", ["largest", "tiny"], ["range"]),
            node("Div", ["rows", "range"], ["levelled"]),
            node("DynamicQuantizeMatMul", ["levelled", "weights", "scales"], ["product"], domain="com.microsoft"),
            node("Mul", ["product", "range"], ["y"]),
        ]
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
        graph = helper.make_graph(nodes, "linear", *ends, [numpy_helper.from_array(v, k) for k, v in constants.items()])
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 3
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        [y] = self._session.run(None, {"x": x.detach().reshape(-1, x.shape[-1]).contiguous().numpy()})
        product = torch.from_numpy(y).reshape(*x.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def quantised(model: Any) -> Any:
    for parent in list(model.float().modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, Int8Linear(child))
    return model


if __name__ == "__main__":
    common.CACHE /= "int8"
    sys.argv, load = sys.argv[1:], AutoModelForCausalLM.from_pretrained
    with patch.object(AutoModelForCausalLM, "from_pretrained", lambda *a, **k: quantised(load(*a, **k))):
        runpy.run_module(f"benchmarks.{sys.argv[0]}", run_name="__main__")

"""Linear layers in int8, run by ONNX Runtime."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import hadamard

_BLOCK, _ROWS = 64, 512
# Rotating inputs and weights alike leaves their product as it was, and spreads the outliers that would swamp 8 bits.
_ROTATION = (hadamard(_BLOCK) / 8 * np.random.default_rng(0).choice([-1, 1], (_BLOCK, 1))).astype(np.float32)
# AVX2 adds products in 16 bits, which weights of 8 bits could overflow.
_LARGEST_WEIGHT = 63


class Int8Linear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        inputs = weight.shape[1]
        weights = (weight.detach().float().numpy().reshape(-1, _BLOCK) @ _ROTATION).reshape(-1, inputs)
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
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pieces = x.detach().reshape(-1, x.shape[-1]).contiguous().split(_ROWS)
        products = [torch.from_numpy(self._session.run(None, {"x": piece.numpy()})[0]) for piece in pieces]
        return torch.cat(products).reshape(*x.shape[:-1], -1)


class _Share(torch.nn.Module):
    """Some outputs of one product that stands for several layers, which are called in turn with the same input."""

    def __init__(self, whole: Int8Linear, product: list[torch.Tensor], start: int, end: int) -> None:
        super().__init__()
        self._whole, self._product, self._start, self._end = whole, product, start, end

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self._start:
            self._product[:] = [self._whole(x)]
        product = self._product.pop() if self._end == self._product[0].shape[-1] else self._product[0]
        return product[..., self._start : self._end]


def quantised(model: Any) -> Any:
    groups = [(model, ["lm_head"])]
    for layer in model.model.layers:
        groups += [(layer.self_attn, ["q_proj", "k_proj", "v_proj"]), (layer.self_attn, ["o_proj"])]
        groups += [(layer.mlp, ["gate_proj", "up_proj"]), (layer.mlp, ["down_proj"])]
    for parent, names in groups:
        weights = [getattr(parent, name).weight for name in names]
        whole, product = Int8Linear(torch.cat(weights)), []
        for name, (start, end) in zip(names, pairwise([0, *accumulate(map(len, weights))]), strict=True):
            setattr(parent, name, _Share(whole, product, start, end))
    return model.float()

"""Strip from an exported encoder the steps that only batches of padded texts need, and fuse its attention."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from afterword.retrieval.encoder import normalise

# Two lengths at which the model is run to see which sizes depend on the text.
_LENGTHS = (7, 11)
_LONGEST_CHECKED = 1024
_CONTRIB = "com.microsoft"
_ARRANGING = ("Reshape", "Transpose", "Identity", "Cast", "Mul", "Div")


def for_single_texts(model: Any, longest: int) -> Any:
    """Return a model that gives the same unit vector for one unpadded text of up to `longest` tokens.

    A rewrite is left out where its result cannot be shown to be the same.
    """
    if longest > _LONGEST_CHECKED:
        return model
    single = _rewritten(model, longest, _fix_shapes, _drop_nan_guards, partial(_drop_masks, longest=longest))
    for step in (_fuse_attention, _look_up_once, _pool_by_mean):
        single = _rewritten(single, longest, step)
    return single


def _rewritten(model: Any, longest: int, *steps: Callable[[Any], None]) -> Any:
    changed, outputs = copy.deepcopy(model), [output.name for output in model.graph.output]
    with suppress(Exception):  # ONNX Runtime's errors share no base class.
        for step in (*steps, _prune):
            step(changed)
        before, after = (normalise(np.array(_values(version, outputs, (3, longest)))) for version in (model, changed))
        if np.allclose(before, after, atol=1e-5):
            return changed
    return model


def _fix_shapes(model: Any) -> None:
    """An export works out each reshape's sizes at run time. Where only one of them varies, a constant does."""
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape"]
    for node, short, long in zip(reshapes, *_values(model, [n.output[0] for n in reshapes], _LENGTHS), strict=True):
        sizes = [a if a == b else -1 for a, b in zip(short.shape, long.shape, strict=True)]
        if sizes.count(-1) == 1:
            node.input[1] = f"{node.output[0]}/sizes"
            model.graph.initializer.append(numpy_helper.from_array(np.array(sizes, np.int64), node.input[1]))


def _drop_nan_guards(model: Any) -> None:
    """Attention replaces the NaNs of a row that is all padding, which a single text never has."""
    tested = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "IsNaN"}
    for node in model.graph.node:
        if node.op_type == "Where" and tested.get(node.input[0]) == node.input[2]:
            node.op_type = "Identity"
            del node.input[:2]


def _drop_masks(model: Any, longest: int) -> None:
    """What attention adds to its scores to hide padding is zero where there is none."""
    scores = {node.input[0] for node in model.graph.node if node.op_type == "Softmax"}
    sums = [node for node in model.graph.node if node.op_type == "Add" and node.output[0] in scores]
    if names := sorted({node.input[1] for node in sums}):
        masks = dict(zip(names, _values(model, names, [longest])[0], strict=True))
        for node in sums:
            if not masks[node.input[1]].any():
                node.op_type = "Identity"
                del node.input[1]


def _fuse_attention(model: Any) -> None:
    """One operator takes the place of a dozen, from the split into heads to their joining."""
    maker = {name: node for node in model.graph.node for name in node.output}
    taker = {name: node for node in model.graph.node if node.op_type not in ("Shape", "IsNaN") for name in node.input}

    def source(name: str) -> str:
        return source(maker[name].input[0]) if maker[name].op_type in _ARRANGING else name

    def last(node: Any) -> Any:
        return last(taker[node.output[0]]) if taker[node.output[0]].op_type in _ARRANGING else node

    softmaxes = [node for node in model.graph.node if node.op_type == "Softmax"]
    probed = _values(model, [node.output[0] for node in softmaxes], _LENGTHS[:1])[0]
    for softmax, weights in zip(softmaxes, probed, strict=True):
        scoring, mixing = maker[source(softmax.input[0])], taker[last(softmax).output[0]]
        unsplit, joined = list(map(source, (*scoring.input, mixing.input[1]))), last(mixing)
        joined.CopyFrom(
            helper.make_node("MultiHeadAttention", unsplit, joined.output, domain=_CONTRIB, num_heads=weights.shape[1])
        )
        model.graph.value_info.append(helper.make_tensor_value_info(joined.output[0], TensorProto.FLOAT, None))
    model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))


def _look_up_once(model: Any) -> None:
    """Every token of a single text has the same type, so one row of that table does for all."""
    tables = {tensor.name for tensor in model.graph.initializer}
    lookups = [node for node in model.graph.node if node.op_type == "Gather" and node.input[0] in tables]
    for node, rows in zip(lookups, _values(model, [n.input[1] for n in lookups], _LENGTHS[:1])[0], strict=True):
        if rows.shape == (1, _LENGTHS[0]) and not rows.any():
            node.input[1] = f"{node.output[0]}/row"
            model.graph.initializer.append(numpy_helper.from_array(rows[:, :1], node.input[1]))


def _pool_by_mean(model: Any) -> None:
    """Pooling needs no mask, and the encoder scales the vector itself."""
    *_, tokens = (node.output[0] for node in model.graph.node if node.op_type == "LayerNormalization")
    output = model.graph.output[0].name
    pooling = next(node for node in model.graph.node if output in node.output)
    model.graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), axes := f"{output}/axes"))
    pooling.CopyFrom(helper.make_node("ReduceMean", [tokens, axes], [output], keepdims=0))


def _prune(model: Any) -> None:
    needed = {output.name for output in model.graph.output}
    for place, node in reversed(list(enumerate(model.graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            del model.graph.node[place]


def _values(model: Any, names: Sequence[str], lengths: Sequence[int]) -> list[list[Any]]:
    """For a text of each length, the tensors that have these names."""
    probed = copy.deepcopy(model)
    del probed.graph.output[:]
    probed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    texts = (10 + np.arange(length, dtype=np.int64)[None] % 50 for length in lengths)
    return [session.run(names, {"input_ids": ids, "attention_mask": np.ones_like(ids)}) for ids in texts]

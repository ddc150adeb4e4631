"""Strip from an exported encoder the steps that only batches of padded texts need."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# Two lengths at which the model is run to see which sizes depend on the text.
_LENGTHS = (7, 11)


def for_single_texts(model: Any) -> Any:
    """Return a model that gives the same vector for one unpadded text, and takes nothing else."""
    _fix_shapes(model)
    _drop_nan_guards(model)
    needed = {output.name for output in model.graph.output}
    kept = []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in reversed(kept)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _fix_shapes(model: Any) -> None:
    """An export works out each reshape's sizes at run time. Where only one of them varies, a constant does."""
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape"]
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    probed.graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in reshapes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [node.output[0] for node in reshapes]
    feeds = (dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, size), np.int64)) for size in _LENGTHS)
    for node, short, long in zip(reshapes, *(session.run(names, feed) for feed in feeds), strict=False):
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

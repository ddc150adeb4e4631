"""Quantise an ONNX model's weights."""

import logging
from pathlib import Path
from typing import Any


def write_int8(model: Any, target: Path) -> None:
    """`model` is a loaded one, or its path."""
    from onnxruntime.quantization import quantize_dynamic

    # The quantiser advises through the root logger, and would configure it if it had no handler.
    quiet = logging.NullHandler()
    logging.root.addHandler(quiet)
    try:
        # Seven bits a weight, because eight overflow on processors without VNNI, and an artifact may be copied.
        quantize_dynamic(model, target, per_channel=True, reduce_range=True)
    finally:
        logging.root.removeHandler(quiet)

"""Make an LLM application better from its own logs, with no retraining."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from afterword.core.errors import AfterwordError, ArtifactError, InputError

if TYPE_CHECKING:
    from afterword.retrieval.decoding.mixer import Mixer
    from afterword.serving.client import Afterword, load
    from afterword.serving.prompt import Prompt

__all__ = ["Afterword", "AfterwordError", "ArtifactError", "InputError", "Mixer", "Prompt", "load"]

# Here, so that it is set before any module loads ONNX Runtime.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that commands which do not serve start without FAISS.
_MODULES = {
    "Afterword": "serving.client",
    "Mixer": "retrieval.decoding.mixer",
    "Prompt": "serving.prompt",
    "load": "serving.client",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'afterword' has no attribute {name!r}")
    return getattr(importlib.import_module(f"afterword.{_MODULES[name]}"), name)

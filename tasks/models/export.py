"""Export a Hugging Face model to ONNX, once per machine: the steps that encoder, name model and reranker share."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from afterword.core.errors import ModelError
from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE
from afterword.storage.files import checksum

PREFIXES_FILE = "prefixes.json"


def machine_cache() -> Path:
    """Holds what is the same for every workspace and has none of their data."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "afterword"
    return Path(os.environ.get("AFTERWORD_CACHE") or default)


def exported(role: str, model: str, export: Callable[[str, Path], None]) -> Path:
    """Return the folder that `export` fills for this model, calling it only if no process has yet."""
    saved = sorted((str(path), path.stat().st_mtime_ns) for path in Path(model).rglob("*") if path.is_file())
    folder = machine_cache() / f"{role}s" / digest(model, saved, length=16)
    if not folder.exists():
        log.info("Preparing the %s %s (once)", role, model)
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            export(model, scratch)
            (scratch / "fingerprint").write_text(checksum(scratch / MODEL_FILE))
            scratch.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process finished the same export first.
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


@contextmanager
def loading(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot load {what}: {str(error).splitlines()[0]}", remedy) from error


def write_tokenizer(original: Any, longest: int, folder: Path) -> Any:
    """Save and return a copy of a `tokenizers.Tokenizer` that cuts a text and does not pad it."""
    tokenizer = original.from_str(original.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    tokenizer.save(str(folder / TOKENIZER_FILE))
    return tokenizer


def write_graph(module: Any, sample: Mapping[str, Any], target: Path, *, output: str | None = None) -> None:
    """Trace `module` on the sample's tensors, in their order. The graph takes any number of texts and tokens."""
    import torch

    outputs = [output] if output else []
    axes = {name: {0: "batch", 1: "tokens"} for name in sample} | {name: {0: "batch"} for name in outputs}
    torch.onnx.export(
        module,
        tuple(sample.values()),
        str(target),
        input_names=list(sample),
        output_names=outputs,
        dynamic_axes=axes,
        dynamo=False,
    )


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

"""Export a sentence-transformers model to ONNX, once per machine."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from afterword.core.errors import ModelError
from afterword.core.hashing import digest
from afterword.core.progress import log
from afterword.core.text import one_line
from afterword.retrieval.encoder import MODEL_FILE, OnnxEncoder
from afterword.storage.files import checksum

_CHECK_TEXTS = ["Short.", "A longer sentence, so that the other one in this batch is padded."]
_PREFIXES = "prefixes.json"
_PROMPT_NAMES = {"query_prefix": ("query",), "passage_prefix": ("document", "passage", "corpus")}


def machine_cache() -> Path:
    """Holds what is the same for every workspace and has none of their data."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "afterword"
    return Path(os.environ.get("AFTERWORD_CACHE") or default)


def exported_encoder(model: str) -> Path:
    """Return a folder that `OnnxEncoder` can open, and whose `fingerprint` file identifies the weights."""
    return exported("sentence-encoder", model, _export)


def own_prefixes(folder: Path) -> dict[str, str]:
    """An exported model's prompts, under the names of their settings."""
    path = folder / _PREFIXES
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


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


def _export(name: str, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    from afterword.tasks.models.graph import write_graph

    try:
        model = SentenceTransformer(name, device="cpu").float().eval()
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot load the encoder {name}: {str(error).splitlines()[0]}",
            "Check `encoder.model` in afterword.toml. The first use downloads it from huggingface.co.",
        ) from error
    remedy = "Choose another `encoder.model`, or serve this one from an endpoint and set `encoder.base_url`."
    try:
        write_graph(model, folder)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{name} cannot be exported to ONNX: {one_line(str(error), 200)}", remedy) from error
    prefixes = {
        key: next(filter(None, map(model.prompts.get, (*names, model.default_prompt_name or ""))), "")
        for key, names in _PROMPT_NAMES.items()
    }
    (folder / _PREFIXES).write_text(json.dumps(prefixes))
    encoder = OnnxEncoder(folder, prompts=list(prefixes.values()))
    for prefix, encode in zip(prefixes.values(), (model.encode_query, model.encode_document), strict=True):
        expected = encode(_CHECK_TEXTS, prompt=prefix, normalize_embeddings=True, show_progress_bar=False)
        if (encoder.encode([prefix + text for text in _CHECK_TEXTS]) * expected).sum(axis=1).min() < 0.999:
            raise ModelError(f"The ONNX export of {name} gives other vectors than the model does.", remedy)

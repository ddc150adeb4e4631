"""Make the encoder int8, which is about three times as fast, and check that it still finds the same contexts."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from afterword.core.contexts import UNSCOPED, Context
from afterword.retrieval.encoder import BATCH_KEY, MODEL_FILE, TOKENIZER_FILE, OnnxEncoder
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.storage.files import replacing
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.models.export import write_int8

_PROBES = 200
_LEAST_AGREEMENT = 0.97
_LEAST_COSINE = 0.98
_PROBE_WORDS = 24


def quantised_encoder(exported: Path) -> Path:
    """Return the folder of the int8 copy of an exported encoder, which is made once."""
    folder = exported / "single-texts"
    if not (folder / MODEL_FILE).exists():
        with replacing(folder / TOKENIZER_FILE) as scratch:
            scratch.write_bytes((exported / TOKENIZER_FILE).read_bytes())
        with replacing(folder / MODEL_FILE) as scratch:
            _quantise(exported, scratch)
    return folder


def check_int8(folder: Path, retriever: Retriever, embedder: Embedder, queries: Sequence[str]) -> dict[str, Any]:
    """Search with both encoders. They agree where the best context of each is among the other's candidates."""
    probes = list(_probes(retriever, embedder, queries))
    if not probes:
        return {"used": False, "queries": 0}
    encoder = OnnxEncoder(folder, prompts=embedder.settings.prefixes)
    vectors = encoder.encode([embedder.settings.query_prefix + probe.text for probe in probes])
    agreeing: dict[str, list[bool]] = {}
    for probe, vector in zip(probes, vectors, strict=True):
        for kind in retriever.indexes:
            full, small = (
                [c.id for c in retriever.candidates(q, kind)] for q in (probe, replace(probe, vector=vector))
            )
            agreeing.setdefault(kind, []).append({*full[:1]} <= {*small} and {*small[:1]} <= {*full})
    agreement = min((float(np.mean(results)) for results in agreeing.values()), default=1.0)
    cosine = float(np.mean([probe.vector @ vector for probe, vector in zip(probes, vectors, strict=True)]))
    holds = agreement >= _LEAST_AGREEMENT and cosine >= _LEAST_COSINE
    return {"used": holds, "queries": len(probes), "agreement": round(agreement, 4), "cosine": round(cosine, 4)}


def _probes(retriever: Retriever, embedder: Embedder, queries: Sequence[str]) -> Iterator[Query]:
    """Logged queries, asked in the scopes that contexts have; then the openings of contexts, each without itself."""
    contexts = [context for index in retriever.indexes.values() for context in _sample(getattr(index, "contexts", ()))]
    scopes = cycle([context.scope for context in contexts] or [UNSCOPED])
    asked = [(text, next(scopes), frozenset[str]()) for text in _sample(queries)]
    for context in _sample(contexts)[: _PROBES - len(asked)]:
        asked.append((" ".join(context.text.split()[:_PROBE_WORDS]), context.scope, frozenset([context.id])))
    for (text, scope, excluded), vector in zip(asked, embedder.queries([text for text, _, _ in asked]), strict=True):
        yield Query(text, vector, scope, [{"role": "user", "content": text}], excluded=excluded)


def _sample(items: Sequence[Context] | Sequence[str]) -> list[Any]:
    return [items[row] for row in np.random.default_rng(0).permutation(len(items))[:_PROBES].tolist()]


def _quantise(exported: Path, target: Path) -> None:
    import onnx

    from afterword.tasks.release.streamline import for_single_texts

    # Activations are scaled by the batch, so a text would get another vector in other company. Each runs alone.
    longest = json.loads((exported / TOKENIZER_FILE).read_bytes())["truncation"]["max_length"]
    single = for_single_texts(onnx.load(exported / MODEL_FILE), longest)
    with tempfile.TemporaryDirectory() as scratch:
        write_int8(single, Path(scratch, MODEL_FILE))
        model = onnx.load(Path(scratch, MODEL_FILE))
    onnx.helper.set_model_props(model, {BATCH_KEY: "1"})
    target.write_bytes(model.SerializeToString())

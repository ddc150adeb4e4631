"""Add a fixture of the artifact's parts that the small workspace lacks: `python -m tests.formats.local_artifact`.

They are an ONNX encoder, a tuned network, inverted lists and 8-bit codes. All are tiny, and their weights are random.
"""

import json
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval import artifact, vectors
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.retriever import Retriever
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.artifacts import add_version
from afterword.tasks.release.versions import serve_version
from tests.formats.reading import FIXTURES, pack, prompts_of
from tests.support.app import TOPICS, queries

FOLDER = FIXTURES.with_name("local_artifacts")
TODAY = FOLDER / f"artifact{artifact.FORMAT}.tar.xz"
WIDTH = 16


def as_if_large():
    """So that a few rows are stored and searched as thousands would be."""
    return patch.multiple(vectors, EXACT_UP_TO=100, _CODES_FROM=10)


def write_encoder(folder, texts, chance):
    """The sum of one vector for each word, with the inputs and the output of an exported model."""
    import onnx
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["[UNK]", *sorted(set(re.findall(r"\w+", " ".join(texts))))]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        bag (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask)
        => (float[batch, {WIDTH}] embedding) {{
            rows = Gather(table, input_ids)
            mask = Cast<to = 1>(attention_mask)
            embedding = Einsum<equation = "btw,bt->bw">(rows, mask)
        }}
    """)
    table = chance.standard_normal((len(words), WIDTH), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    folder.mkdir()
    onnx.save(model, folder / MODEL_FILE)
    tokenizer.save(str(folder / TOKENIZER_FILE))
    (folder / "fingerprint").write_text("bag")
    return folder


def publish(workspace):
    chance = np.random.default_rng(0)
    topics = {query: topic for topic in TOPICS for query in queries(topic, 30)}
    embedder = Embedder(workspace, EncoderSettings(model="bag-of-words", query_prefix="Urgent: "))
    embedder.folder = write_encoder(Path("encoder"), topics, chance)
    examples, instructions = [], []
    for number, (query, key) in enumerate(zip(topics, embedder.queries(list(topics)), strict=True)):
        examples.append(Entry(Context(f"e{number}", "example", query, topics[query]), key[None], chance.normal(0, 0.1)))
        if number % 2:
            instructions.append(Entry(Context(f"i{number}", "instruction", f"Follow rule {number}."), key[None]))
    adapter = Adapter(*(chance.standard_normal(shape, np.float32) for shape in ((WIDTH, 4), (4, WIDTH))))
    indexes = {"example": ContextIndex.build(examples, adapter), "instruction": ContextIndex.build(instructions)}
    version = add_version(workspace, Retriever(indexes, Layout()), embedder, gate="unverified", int8=False)
    serve_version(workspace, version)


def main():
    if TODAY.exists():
        sys.exit(f"{TODAY} exists. A released format keeps its fixture; delete an unreleased one to make it again.")
    with tempfile.TemporaryDirectory() as name, chdir(name), as_if_large():
        workspace = Workspace(Path("workspace").resolve())
        publish(workspace)
        requests = [{"query": query} for topic in TOPICS for query in queries(topic, 2, skip=30)]
        expected = {"requests": requests, "prompts": prompts_of(workspace.root, requests)}
        Path("expected.json").write_text(json.dumps(expected))
        pack(TODAY, ["expected.json", "workspace/artifacts"])


if __name__ == "__main__":
    main()

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afterword.core.contexts import KINDS, Context, Scope
from afterword.retrieval import vectors
from afterword.retrieval.artifact import Artifact
from afterword.retrieval.composer import select
from afterword.retrieval.encoder import OnnxEncoder, normalise
from afterword.retrieval.index import ContextIndex, Entry
from afterword.retrieval.query import Query
from afterword.retrieval.retriever import Retriever
from afterword.serving.overlay.journal import Note
from afterword.serving.overlay.search import Overlay, blended
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.release.artifacts import write_artifact
from tests.support.desk import DESK
from tests.support.workspaces import publish

names = st.sampled_from([None, "a", "b"])
groups = st.lists(st.sampled_from("xy"), unique=True).map(tuple)
scopes = st.builds(Scope, names, groups, names, st.sampled_from([None, None, "u"]))


def near_one_another(count, width=16, seed=0):
    return normalise(1 + np.random.default_rng(seed).normal(size=(count, width)) / 3)


def may_see(asker, scope):
    """Written apart from `Scope.admits`, which is under test."""
    pairs = ((scope.tenant, asker.tenant), (scope.task, asker.task), (scope.user_id, asker.user_id))
    shares_a_group = not scope.groups or any(group in asker.groups for group in scope.groups)
    return shares_a_group and all(own is None or own == asked for own, asked in pairs)


@given(
    stored=st.lists(st.tuples(st.sampled_from(KINDS), scopes), min_size=20, max_size=60),
    fresh=st.lists(st.tuples(st.sampled_from(["correction", "document"]), scopes), max_size=20),
    askers=st.lists(scopes, min_size=5, max_size=5),
    k=st.integers(1, 5),
)
def test_nothing_crosses_a_scope_and_k_come_back_when_k_exist(stored, fresh, askers, k):
    contexts = [Context(str(n), kind, f"stored {n}", "r", scope=scope) for n, (kind, scope) in enumerate(stored)]
    entries = [Entry(context, key[None]) for context, key in zip(contexts, near_one_another(60), strict=False)]
    by_kind = {kind: [entry for entry in entries if entry.context.kind == kind] for kind in KINDS}
    layout = Layout(documents=k, instructions=k, examples=k)
    retriever = Retriever({kind: ContextIndex.build(found) for kind, found in by_kind.items() if found}, layout)
    overlay = Overlay(lambda note: near_one_another(1, seed=int(note.key)), 0)
    overlay.add(
        Note(str(n), role, f"new {n}", scope, texts=[f"fresh {n}"], response="r" if role == "correction" else None)
        for n, (role, scope) in enumerate(fresh)
    )
    everything = [*stored, *(("example" if role == "correction" else role, scope) for role, scope in fresh)]
    for asker in askers:
        query = Query("q", near_one_another(1, seed=99)[0], asker)
        served = select(blended(retriever, overlay, query, query.key, 0.4), layout)
        assert all(may_see(asker, context.scope) for context in served)
        for kind in KINDS:
            existing = sum(of == kind and may_see(asker, scope) for of, scope in everything)
            assert sum(context.kind == kind for context in served) == min(k, existing)


def saved_index(folder, keys, scope_of=lambda _: Scope()):
    entries = [Entry(Context(str(n), "example", "q", scope=scope_of(n)), key[None]) for n, key in enumerate(keys)]
    ContextIndex.build(entries).save(folder)
    return ContextIndex.load(folder)


def test_large_index_is_approximate_with_checked_recall_and_still_filters_inside(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 1000)
    random = np.random.default_rng(0)
    keys = normalise(np.repeat(random.normal(size=(60, 32)), 100, axis=0) + random.normal(size=(6000, 32)) / 2)
    tenants = np.where(np.arange(6000) % 600 == 0, "tiny", np.where(np.arange(6000) % 3, "large", "middle"))
    index = saved_index(tmp_path / "index", keys, lambda row: Scope(str(tenants[row])))
    check = json.loads((tmp_path / "index" / "recall.json").read_text())
    assert (check["approximate"], check["recall_at_10"] >= 0.95) == (True, True)
    for tenant in ("tiny", "middle", "large"):
        hits = 0
        for query in normalise(keys[::200] + random.normal(size=(30, 32)) / 10):
            found = [int(context.id) for context in index.search(Query("q", query, Scope(tenant)), 10)]
            assert (len(found), set(tenants[found])) == (10, {tenant})
            hits += len(set(found) & set(np.argsort(-np.where(tenants == tenant, keys @ query, -9))[:10]))
        assert hits / 300 >= 0.95


def test_index_stays_exact_where_approximate_search_misses_its_recall(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 1000)
    keys = normalise(np.random.default_rng(0).normal(size=(3000, 256)))
    index, query = saved_index(tmp_path / "index", keys), normalise(keys[:50].sum(axis=0))
    assert json.loads((tmp_path / "index" / "recall.json").read_text())["approximate"] is False
    assert [int(c.id) for c in index.search(Query("q", query), 10)] == np.argsort(-keys @ query)[:10].tolist()


def test_encoder_is_int8_where_the_check_holds(workspace, desk):
    artifact = Artifact.load(workspace.artifacts / "v0001")
    assert (artifact.manifest.checks["int8"]["used"], artifact.manifest.needs_network) == (True, [])
    model = (artifact.folder / "encoder" / "model.onnx").read_bytes()
    assert (len(model) < 30e6, b"IsNaN" in model) == (True, False)
    texts = ["", "Card", "Where is the card that I ordered last week? " * 100]
    exact = Embedder(workspace, EncoderSettings()).queries(texts)
    assert (artifact.embed_queries(texts) * exact).sum(axis=1).min() > 0.97


@pytest.mark.parametrize("noise", [0.008, 0.05], ids=["close vectors, other results", "other vectors"])
def test_encoder_stays_whole_where_int8_would_change_retrieval(workspace, monkeypatch, noise):
    class Noisy(OnnxEncoder):
        def encode(self, texts):
            exact = embedder.encode(texts)
            return normalise(exact + noise * np.random.default_rng(0).normal(size=exact.shape))

    embedder = Embedder(workspace, EncoderSettings())
    [centre] = embedder.queries(["Where is my card?"])
    keys = normalise(centre + np.random.default_rng(1).normal(size=(300, 384)) / 20)
    index = ContextIndex.build([Entry(Context(str(n), "example", "q"), key[None]) for n, key in enumerate(keys)])
    monkeypatch.setattr("afterword.tasks.release.quantise.OnnxEncoder", Noisy)
    folder, retriever = workspace.root / "v", Retriever({"example": index}, Layout(examples=1))
    manifest = write_artifact(
        folder, retriever, embedder, version="v", gate="pass", queries=["Where is my card?"] * 200
    )
    assert manifest.checks["int8"]["used"] is False
    assert manifest.checksums["encoder/model.onnx"] == (embedder.folder / "fingerprint").read_text()


def test_manifest_says_when_embeddings_need_the_network(workspace, model, load):
    workspace.settings_file.write_text(f'[encoder]\nmodel = "e"\nbase_url = "{model.base_url}"')
    artifact = Artifact.load(workspace.artifacts / publish(workspace, DESK))
    assert artifact.manifest.needs_network == [f"embeddings from {model.base_url}"]
    aw = load()
    assert aw.compose("Where is my card?").contexts[0].id == "card"
    model.fails = lambda _: 401
    assert aw.compose("Where is my card?").arm == "failed"


@pytest.mark.parametrize("spread", [1, 1e-4], ids=["distinct", "closer than the codes can tell"])
def test_search_through_codes_is_exact(tmp_path, spread):
    random = np.random.default_rng(0)
    keys = normalise(np.repeat(random.normal(size=(10, 32)), 300, axis=0) + spread * random.normal(size=(3000, 32)))
    index = saved_index(tmp_path / "index", keys)
    assert (tmp_path / "index" / "codes.faiss").exists()
    for query in normalise(random.normal(size=(30, 32))):
        scores = [context.score for context in index.search(Query("q", query), 10)]
        assert scores == pytest.approx(np.sort(keys @ query)[::-1][:10], abs=1e-6)


@pytest.mark.slow
def test_an_artifact_without_documents_loads_no_document_search(tmp_path):
    saved_index(tmp_path / "examples", near_one_another(3))
    program = (
        "import pathlib, sys; from afterword.retrieval.artifact import Layout, Retriever;"
        "print(*Retriever.load(pathlib.Path(), Layout(), None).without_calls().indexes);"
        "print(*(name for name in sys.modules if 'retrieval.documents' in name))"
    )
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["example"]


@pytest.mark.parametrize(("noise", "is_sketched"), [(0.1, True), (20, False)], ids=["few directions", "all directions"])
def test_search_is_exact_and_uses_sketches_only_where_they_settle_it(tmp_path, noise, is_sketched):
    random = np.random.default_rng(0)
    topics = random.normal(size=(3030, 12)) @ random.normal(size=(12, 384))
    keys, near = np.split(normalise(topics + noise * random.normal(size=topics.shape)), [3000])
    # These three lie outside the main directions, where only the length of their rest speaks for them.
    keys[:3] = normalise(random.normal(size=(3, 384)))
    biases = random.normal(size=3000) / 20
    entries = [Entry(Context(str(n), "example", "q"), key[None], biases[n]) for n, key in enumerate(keys)]
    ContextIndex.build(entries).save(tmp_path / "index", near.repeat(4, axis=0))
    index = ContextIndex.load(tmp_path / "index")
    assert (tmp_path / "index" / "sketches.faiss").exists() == is_sketched
    for query in (*near, *keys[:3], *normalise(near[:3] + 1.1 * keys[:3])):
        scores = [context.score for context in index.search(Query("q", query), 5)]
        assert scores == pytest.approx(np.sort(keys @ query + biases)[::-1][:5], abs=1e-6)

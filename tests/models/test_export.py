"""Tiny models with random weights, exported as real ones are."""

import numpy as np
import onnx
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, StaticEmbedding, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    BertForTokenClassification,
    BertModel,
    PreTrainedTokenizerFast,
)

from afterword.core.errors import ModelError
from afterword.retrieval.documents.reranker import Reranker
from afterword.retrieval.encoder import MODEL_FILE, OnnxEncoder
from afterword.settings.models import EncoderSettings
from afterword.tasks.documents.reranker_export import exported_reranker
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.models.names import find_names
from afterword.tasks.release.quantise import quantised_encoder

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "find", "this", "text", "my", "card", "is", "lost"]


@pytest.fixture(autouse=True)
def empty_machine_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERWORD_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


def tokenizer():
    built = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    built.pre_tokenizer = pre_tokenizers.Whitespace()
    built.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return built


def bert(kind, **config):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return kind(BertConfig(vocab_size=64, **sizes, **config)).eval()


def saved(model, folder):
    marks = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer(), **marks).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("static", [True, False])
def test_an_exported_encoder_gives_the_models_vectors_with_its_own_prompts(workspace, tmp_path, static):
    if static:
        modules = [StaticEmbedding(tokenizer(), embedding_dim=8)]
    else:
        modules = [Transformer(saved(bert(BertModel), tmp_path / "bert")), Pooling(8, include_prompt=False)]
    model = SentenceTransformer(modules=modules, prompts={"query": "find this ", "document": "text "}, device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)
    texts, name = ["my card is lost", "card"], str(tmp_path / "model")
    own, other = (Embedder(workspace, EncoderSettings(model=name, **s)) for s in ({}, {"query_prefix": "is this my "}))
    for ours, theirs in (
        (own.queries(texts), model.encode_query(texts, normalize_embeddings=True)),
        (own.passages(texts), model.encode_document(texts, normalize_embeddings=True)),
        (other.queries(texts), model.encode(texts, prompt="is this my ", normalize_embeddings=True)),
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert own.settings.query_prefix == "find this "


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_the_encoder_that_serves_has_its_attention_fused_and_gives_the_same_vectors(workspace, tmp_path, pooling):
    modules = [Transformer(saved(bert(BertModel), tmp_path / "bert")), Pooling(8, pooling)]
    SentenceTransformer(modules=modules, device="cpu").save(str(tmp_path / "model"), create_model_card=False)
    embedder, texts = Embedder(workspace, EncoderSettings(model=str(tmp_path / "model"))), ["my card is lost", "card"]

    folder = quantised_encoder(embedder.folder)

    operators = {node.op_type for node in onnx.load(folder / MODEL_FILE).graph.node}
    assert operators & {"MultiHeadAttention", "Softmax"} == {"MultiHeadAttention"}
    assert ("ReduceMean" in operators) == (pooling == "mean")
    np.testing.assert_allclose(OnnxEncoder(folder).encode(texts), embedder.queries(texts), atol=0.02)


@pytest.mark.slow
def test_an_exported_reranker_gives_the_models_score(tmp_path):
    model = bert(BertForSequenceClassification, num_labels=1, initializer_range=1.0)
    reranker = Reranker(exported_reranker(saved(model, tmp_path / "bert")))
    expected = model(torch.tensor([tokenizer().encode("my card", "this card is lost").ids])).logits.item()
    assert reranker.logits("my card", ["this card is lost", "text"])[0] == pytest.approx(expected, abs=1e-3)


def test_an_exported_name_model_gives_the_models_label(workspace, tmp_path):
    model = bert(BertForTokenClassification, id2label={0: "O", 1: "B-PER"})
    model.classifier.bias.data = torch.tensor([0.0, 9.0])
    name = saved(model, tmp_path / "bert")
    assert find_names(["Give my card to Zorbik"], {"zorbik"}, name, workspace) == {"zorbik": "person"}


@pytest.mark.slow
def test_a_folder_without_a_model_names_the_setting(tmp_path):
    with pytest.raises(ModelError, match=r"documents\.reranker"):
        exported_reranker(str(tmp_path))

"""LlamaIndex's default pipeline with the same encoder. Run by `retrieval` in a Python that has llama-index-core."""

import json
import sys

from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import SentenceSplitter

from benchmarks.documents.corpora import PASSAGES, Corpus, covid_qa, musique, shared_embedder

EMBEDDER = shared_embedder()


class SameEncoder(BaseEmbedding):
    def _get_query_embedding(self, query: str) -> list[float]:
        return EMBEDDER.queries([query])[0].tolist()

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_query_embedding(query)

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return EMBEDDER.passages(texts).tolist()


def rankings(corpus: Corpus, splitter: SentenceSplitter) -> list[list[tuple[str, int, int]]]:
    documents = [Document(id_=d.id, text=d.text, metadata={"title": d.title[:160]}) for d in corpus.documents.values()]
    index = VectorStoreIndex.from_documents(
        documents, embed_model=SameEncoder(embed_batch_size=512), transformations=[splitter]
    )
    retriever = index.as_retriever(similarity_top_k=PASSAGES)
    found = ([hit.node for hit in retriever.retrieve(question.text)] for question in corpus.questions)
    return [[(n.ref_doc_id, n.start_char_idx or 0, n.end_char_idx or 0) for n in nodes] for nodes in found]


if __name__ == "__main__":
    splitters = {
        "LlamaIndex, default": SentenceSplitter(),
        "LlamaIndex, 256-token chunks": SentenceSplitter(chunk_size=256, chunk_overlap=20),
    }
    corpora = covid_qa(), musique()
    json.dump({c.name: {name: rankings(c, each) for name, each in splitters.items()} for c in corpora}, sys.stdout)

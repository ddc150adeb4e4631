"""Ask an OpenAI-compatible endpoint for embeddings, within its limits."""

import re
from collections.abc import Iterable, Iterator, Sequence

from afterword.core.errors import ModelError
from afterword.core.values import dig
from afterword.providers.endpoint import EndpointClient, StatusError
from afterword.settings.models import Endpoint

# Gemini takes 100 texts. OpenAI takes 8,192 tokens a text and 300,000 a request, and a token has a byte or more.
_MOST_TEXTS, _MOST_TEXT_BYTES, _MOST_BYTES = 100, 8_000, 300_000
_SHORTEST_CUT = 64
_TOO_MUCH = re.compile("batch|tokens|length|too long")


class HostedEmbeddings:
    def __init__(self, settings: Endpoint, *, retries: int) -> None:
        self._settings = settings
        self._client = EndpointClient(settings, retries=retries)

    def embed(self, texts: Iterable[str]) -> list[list[float]]:
        cut = [text.encode()[:_MOST_TEXT_BYTES].decode(errors="ignore") or " " for text in texts]
        return [row for batch in _batches(cut) for row in self._embed(batch)]

    def _embed(self, texts: list[str]) -> list[list[float]]:
        """An endpoint with lower limits gets half as many texts, and then half of a text."""
        try:
            reply = self._client.post("/embeddings", {"input": texts, "encoding_format": "float"})
        except StatusError as error:
            too_much = error.is_overflow or (error.status in (400, 422) and _TOO_MUCH.search(error.details))
            if not too_much or (len(texts) == 1 and len(texts[0]) < _SHORTEST_CUT):
                raise
            if half := len(texts) // 2:
                return self._embed(texts[:half]) + self._embed(texts[half:])
            return self._embed([texts[0][: len(texts[0]) // 2]])
        items = [item for item in dig(reply, "data") or () if dig(item, "embedding")]
        if len(items) != len(texts):
            raise ModelError(
                f"{self._settings.base_url} (model {self._settings.model}) "
                f"gave {len(items)} embeddings for {len(texts)} texts.",
                "Check `model` and `base_url` under [encoder] in afterword.toml.",
            )
        # Gemini leaves out an index of 0.
        return [item["embedding"] for item in sorted(items, key=lambda item: item.get("index") or 0)]


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        length = len(text.encode())
        if len(batch) == _MOST_TEXTS or size + length > _MOST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch

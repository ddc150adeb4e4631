"""Continuous batching: each pass reads one new prompt and extends every open answer, with no padding."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import TopPLogitsWarper
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from afterword.retrieval.decoding.processor import GuidedProcessor
from afterword.tasks.models.backend import Reply, Request
from afterword.tasks.models.local import LocalBackend, _shared_length, _with_calls

_MOST_OPEN, _OPEN_BYTES, _KEPT_BYTES = 32, 1e9, 4e8
# A pass over fewer tokens than this is bound by reading the weights, so guessed tokens cost nothing.
_FREE_TOKENS, _MOST_GUESSED = 20, 8


@dataclass(eq=False)
class _Sequence:
    number: int
    request: Request
    tokens: list[int]
    prompt_length: int
    cache: torch.Tensor
    """By layer, key or value, head and position."""
    cached: int
    chance: torch.Generator
    guided: GuidedProcessor

    @property
    def answer(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    def guess(self, most: int) -> list[int]:
        """What followed the last tokens where they stood before. Only what the model agrees with is kept."""
        most = 0 if self.request.temperature else min(most, self.request.max_tokens - len(self.answer) - 1)
        for length in (3, 2, 1) if most > 0 else ():
            for end in range(len(self.tokens) - 1, length - 1, -1):
                if self.tokens[end - length : end] == self.tokens[-length:]:
                    return self.tokens[end : end + most]
        return []

    def choose(self, logits: torch.Tensor) -> int:
        [logits] = self.guided(torch.tensor([self.tokens]), logits[None])
        if not self.request.temperature:
            return int(logits.argmax())
        odds = TopPLogitsWarper(0.95)(None, logits[None] / self.request.temperature).softmax(-1)
        return int(torch.multinomial(odds, 1, generator=self.chance))


class PackedBackend(LocalBackend):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ended: deque[_Sequence] = deque()

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        waiting, going = [], []
        for number, request in enumerate(requests):
            prompt = self._prompt(request.messages, request.options)
            if prompt and len(prompt) + request.max_tokens <= self._window:
                waiting.append((prompt, number))
            else:
                yield number, Reply("", "overflow" if prompt else "invalid")
        waiting.sort(reverse=True)
        while waiting or going:
            if waiting and len(going) < _MOST_OPEN and sum(one.cache.nbytes for one in going) < _OPEN_BYTES:
                prompt, number = waiting.pop()
                going.append(self._begin(number, requests[number], prompt, going))
            self._extend(going)
            for one in [s for s in going if s.tokens[-1] in self._stops or len(s.answer) >= s.request.max_tokens]:
                going.remove(one)
                self._ended.append(one)
                while sum(old.cache.nbytes for old in self._ended) > _KEPT_BYTES:
                    self._ended.popleft()
                reply = self._reply(one.prompt_length, one.answer)
                yield one.number, _with_calls(reply) if one.request.options.get("tools") else reply

    def _begin(self, number: int, request: Request, prompt: list[int], going: Sequence[_Sequence]) -> _Sequence:
        config, room = self._model.config, len(prompt) + request.max_tokens
        cache, shared = torch.empty(config.num_hidden_layers, 2, config.num_key_value_heads, room, config.head_dim), 0
        if known := {s: _shared_length([s.tokens[: s.cached], prompt[:-1]]) for s in (*going, *self._ended)}:
            shared = known[source := max(known, key=known.get)]
            cache[..., :shared, :] = source.cache[..., :shared, :]
        chance = torch.Generator().manual_seed(request.seed)
        return _Sequence(
            number,
            request,
            list(prompt),
            len(prompt),
            cache,
            shared,
            chance,
            GuidedProcessor([request.guide], self._tokenizer),
        )

    def _extend(self, going: Sequence[_Sequence]) -> None:
        spare = (_FREE_TOKENS - sum(len(one.tokens) - one.cached for one in going)) // len(going)
        guesses = [one.guess(min(spare, _MOST_GUESSED)) for one in going]
        fed = [one.tokens[one.cached :] + guess for one, guess in zip(going, guesses, strict=True)]
        logits = self._logits(going, fed, [len(guess) + 1 for guess in guesses])
        for one, guess, own in zip(going, guesses, logits, strict=True):
            for guessed, row in zip([*guess, None], own, strict=True):
                one.cached = len(one.tokens)
                one.tokens.append(one.choose(row))
                if one.tokens[-1] != guessed or guessed in self._stops:
                    break

    @torch.no_grad()
    def _logits(self, going: Sequence[_Sequence], fed: list[list[int]], wanted: list[int]) -> Sequence[torch.Tensor]:
        """After each sequence's last `wanted` tokens."""
        model, sizes = self._model.model, list(map(len, fed))
        spans = [torch.arange(one.cached, one.cached + size) for one, size in zip(going, sizes, strict=True)]
        masks = [torch.arange(span[-1] + 1) <= span[:, None] for span in spans]
        x = model.embed_tokens(torch.tensor([token for own in fed for token in own]))
        cos, sin = model.rotary_emb(x, torch.cat(spans)[None])
        for depth, layer in enumerate(model.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                part(normed).view(1, len(x), -1, attention.head_dim).transpose(1, 2)
                for part in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            q, k = apply_rotary_pos_emb(q, k, cos, sin)
            mixed = []
            for one, queries, new, mask in zip(
                going, q.split(sizes, 2), torch.cat([k, v]).split(sizes, 2), masks, strict=True
            ):
                cache = one.cache[depth, :, :, : mask.shape[1]]
                cache[:, :, one.cached :] = new
                if len(mask) == 1:
                    grouped = queries.reshape(1, cache.shape[1], -1, attention.head_dim)
                    mixed.append(scaled_dot_product_attention(grouped, cache[:1], cache[1:]).view(queries.shape))
                else:
                    mixed.append(scaled_dot_product_attention(queries, cache[:1], cache[1:], mask, enable_gqa=True))
            x = x + attention.o_proj(torch.cat(mixed, 2)[0].transpose(0, 1).flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        last = torch.cat([own[-count:] for own, count in zip(x.split(sizes), wanted, strict=True)])
        return self._model.lm_head(model.norm(last)).split(wanted)

"""Run a chat model in this process with transformers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from afterword.core.dialects import chat_tools
from afterword.core.errors import ModelError
from afterword.core.messages import Message, text_of
from afterword.core.progress import log
from afterword.core.tool_calls import calls_of, calls_written_in, written
from afterword.retrieval.decoding.processor import GuidedProcessor
from afterword.retrieval.decoding.states import Fingerprint, States, states_of
from afterword.tasks.models.backend import Continuation, Likelihood, Reply, Request, is_plain
from afterword.tasks.models.export import loading
from afterword.tasks.models.prefix_tree import PrefixTree, pack

_BATCH_ROWS = 32
_BATCH_TOKENS = 8192
_STRIDE = 2
# Attention within a tree grows with its square, so beyond this the sharing stops paying.
_TREE_TOKENS = 384
_REMEDY = (
    "Check `model` in afterword.toml, or add `base_url` if an endpoint serves it. "
    "The first use of a local model downloads it from huggingface.co."
)


@lru_cache(maxsize=2)
def local_backend(name: str) -> "LocalBackend":
    return LocalBackend(name)


class LocalBackend:
    def __init__(self, name: str) -> None:
        log.info("Loading %s", name)
        with loading(f"the model {name}", _REMEDY):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModelForCausalLM.from_pretrained(name, dtype=fastest_dtype()).eval()
        if not self._tokenizer.chat_template:
            raise ModelError(f"The model {name} has no chat template.", "Choose an instruction-tuned model.")
        if torch.cuda.is_available():
            self._model.to("cuda")
        config = self._model.config.get_text_config()
        self._window: int = getattr(config, "max_position_embeddings", 4096)
        # Sliding windows and recurrent layers would misread a shared prefix or a tree of sequences.
        self._shares_prefixes = (
            not getattr(config, "sliding_window", None)
            and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
            and self._model.config._attn_implementation == "sdpa"
        )

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        prompts = [self._prompt(request.messages, request.options) for request in requests]
        fitting = []
        for number, request in enumerate(requests):
            if not prompts[number]:
                yield number, Reply("", "invalid")
            elif len(prompts[number]) + request.max_tokens > self._window:
                yield number, Reply("", "overflow")
            else:
                fitting.append(number)

        def decoding(number: int) -> tuple[int, float]:
            return requests[number].max_tokens, requests[number].temperature

        fitting.sort(key=lambda number: (decoding(number), len(prompts[number])))
        for _, alike in groupby(fitting, key=decoding):
            for batch in _batches(list(alike), prompts):
                replies = self._generate([prompts[number] for number in batch], [requests[n] for n in batch])
                for number, reply in zip(batch, replies, strict=True):
                    yield number, _with_calls(reply) if requests[number].options.get("tools") else reply

    def can_score(self) -> bool:
        return True

    def score(self, continuations: Sequence[Continuation]) -> Iterator[tuple[int, Likelihood]]:
        unread = set(range(len(continuations)))
        for number, sequence, logits in self._read(continuations):
            unread.remove(number)
            mean = logits.log_softmax(-1)[range(len(logits)), sequence[-len(logits) :]].mean().item()
            yield number, Likelihood(mean, len(sequence) - 1)
        yield from ((number, Likelihood(None)) for number in unread)

    def states(self, examples: Sequence[tuple[str, str]]) -> Iterator[tuple[int, States]]:
        """Of each answer after its query alone, unless that is too long for the model."""
        asked = [Continuation([{"role": "user", "content": query}], answer) for query, answer in examples]
        for number, sequence, logits in self._read(asked):
            yield number, states_of(examples[number][0], sequence, logits.cpu().numpy(), self._tokenizer)

    @torch.inference_mode()
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self._model.name_or_path, self._model, self._tokenizer)

    def _read(self, continuations: Sequence[Continuation]) -> Iterator[tuple[int, list[int], torch.Tensor]]:
        """For each that fits, all its tokens, and the logits before each token of its response."""
        sequences, responses = {}, {}
        for number, continuation in enumerate(continuations):
            prompt = self._prompt(continuation.messages, {})
            response = [*self._encode(continuation.response), self._tokenizer.eos_token_id]
            if prompt and len(prompt) + len(response) <= self._window:
                sequences[number], responses[number] = prompt + response[:-1], response
        for tree in pack(sequences, _TREE_TOKENS if self._shares_prefixes else 0):
            for number, logits in self._tree_logits(tree, responses):
                yield number, sequences[number] + responses[number][-1:], logits

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False))

    def _prompt(self, messages: Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        """Empty where the chat template rejects the logged turns or tools."""
        plain = [_as_text(message) for message in messages]
        tools = chat_tools(options.get("tools")) or None
        try:
            text = self._tokenizer.apply_chat_template(plain, tools=tools, add_generation_prompt=True, tokenize=False)
        except (TemplateError, ValueError) as error:
            if is_plain(messages, options):
                raise ModelError(
                    f"The chat template of {self._tokenizer.name_or_path} rejects an ordinary prompt: {error}",
                    "Choose another `model` in afterword.toml.",
                ) from error
            return []
        return self._encode(text)

    def _tensor(self, rows: Any) -> torch.Tensor:
        return torch.as_tensor(rows, device=self._model.device)

    @cached_property
    def _stops(self) -> list[int]:
        declared = self._model.generation_config.eos_token_id or []
        return [self._tokenizer.eos_token_id, *([declared] if isinstance(declared, int) else declared)]

    @torch.inference_mode()
    def _generate(self, prompts: list[list[int]], requests: Sequence[Request]) -> list[Reply]:
        """Pad between the prefix that all prompts share, which is read once, and the rest of each."""
        like, guided = requests[0], GuidedProcessor([request.guide for request in requests], self._tokenizer)
        shared = _shared_length([prompt[:-1] for prompt in prompts]) if self._shares_prefixes else 0
        width, pad = max(map(len, prompts)), self._stops[0]
        ids = [[*prompt[:shared], *[pad] * (width - len(prompt)), *prompt[shared:]] for prompt in prompts]
        mask = [[1] * shared + [0] * (width - len(prompt)) + [1] * (len(prompt) - shared) for prompt in prompts]
        options: dict[str, Any] = {"do_sample": like.temperature > 0, "logits_processor": [guided]}
        if like.temperature:
            torch.manual_seed(like.seed)
            options |= {"temperature": like.temperature, "top_p": 0.95}
        if self._shares_prefixes:
            cache = options["cache"] = DynamicCache()
        if shared:
            self._model(self._tensor([prompts[0][:shared]]), cache=cache, logits_to_keep=1)
            cache.batch_repeat_interleave(len(prompts))
        generated = self._decode(ids, mask, like.max_tokens, options)
        return [self._reply(len(prompt), tokens) for prompt, tokens in zip(prompts, generated, strict=True)]

    def _decode(
        self, ids: list[list[int]], mask: list[list[int]], max_tokens: int, options: dict[str, Any]
    ) -> list[list[int]]:
        """Rows that have ended leave the batch every few tokens, so one long answer does not hold up the others."""
        generated: list[list[int]] = [[] for _ in ids]
        going, stride = list(range(len(ids))), _STRIDE if "cache" in options and len(ids) > 1 else max_tokens
        for done in range(0, max_tokens, stride):
            output = self._model.generate(
                input_ids=self._tensor([ids[row] + generated[row] for row in going]),
                attention_mask=self._tensor([mask[row] + [1] * done for row in going]),
                max_new_tokens=min(stride, max_tokens - done),
                eos_token_id=self._stops,
                pad_token_id=self._stops[0],
                **options,
            )
            for row, tokens in zip(going, output[:, len(ids[0]) :].tolist(), strict=True):
                generated[row] = tokens
            kept = [place for place, row in enumerate(going) if set(generated[row]).isdisjoint(self._stops)]
            if not kept or done + stride >= max_tokens:
                break
            if len(kept) < len(going):
                options["cache"].batch_select_indices(self._tensor(kept))
                options["logits_processor"][0].keep(kept)
                going = [going[place] for place in kept]
        return generated

    def _reply(self, prompt_tokens: int, tokens: list[int]) -> Reply:
        end = next((place for place, token in enumerate(tokens) if token in self._stops), len(tokens))
        text = self._tokenizer.decode(tokens[:end], skip_special_tokens=True).strip()
        return Reply(text, "stop" if end < len(tokens) else "length", prompt_tokens, end)

    @torch.inference_mode()
    def _tree_logits(self, tree: PrefixTree, responses: Mapping[int, list[int]]) -> Iterator[tuple[int, torch.Tensor]]:
        predicting = {number: path[-len(responses[number]) :] for number, path in tree.paths.items()}
        nodes = sorted({node for path in predicting.values() for node in path})
        shape = {}
        if len(tree.paths) > 1:
            shape = {
                "position_ids": self._tensor([tree.depths]),
                "attention_mask": self._tensor(tree.visibility())[None, None],
            }
        output = self._model(self._tensor([tree.tokens]), logits_to_keep=self._tensor(nodes), use_cache=False, **shape)
        row_of = {node: row for row, node in enumerate(nodes)}
        for number, path in predicting.items():
            yield number, output.logits[0, [row_of[node] for node in path]].float()


def fastest_dtype() -> torch.dtype:
    """Without hardware support, bfloat16 is several times slower than float32."""
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _shared_length(prompts: Sequence[list[int]]) -> int:
    first, last = min(prompts), max(prompts)
    return next((place for place, token in enumerate(first) if token != last[place]), len(first))


def _with_calls(reply: Reply) -> Reply:
    text, calls = calls_written_in(reply.text)
    return replace(reply, text=text, finish="tool_call", tool_calls=calls) if calls else reply


def _as_text(message: Message) -> Message:
    """Small models' templates take only text, and know no developer role."""
    text = written(text_of(message.get("content")), calls_of(message))
    return {"role": "system" if message.get("role") == "developer" else message.get("role"), "content": text}


def _batches(shortest_first: list[int], prompts: Sequence[list[int]]) -> Iterator[list[int]]:
    batch: list[int] = []
    for number in shortest_first:
        if batch and (len(batch) == _BATCH_ROWS or (len(batch) + 1) * len(prompts[number]) > _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(number)
    yield batch

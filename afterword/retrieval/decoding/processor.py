"""Guides as a logits processor. Importing this imports transformers."""

from collections.abc import Sequence
from typing import Any

from transformers import LogitsProcessor

from afterword.core.errors import InputError
from afterword.retrieval.decoding.guide import Guide
from afterword.retrieval.decoding.states import RECENT


class GuidedProcessor(LogitsProcessor):  # type: ignore[misc]
    """One guide for each prompt of a batch, or None. It keeps nothing between steps, so it can be used again."""

    def __init__(self, guides: Sequence[Guide | None], tokenizer: Any) -> None:
        self._mixes = [guide.mixing(tokenizer) if guide and guide.weight else None for guide in guides]

    def keep(self, places: Sequence[int]) -> None:
        """For a batch that the other prompts have left."""
        self._mixes = [self._mixes[place] for place in places]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        each, rest = divmod(len(scores), len(self._mixes))
        if rest:
            raise InputError(
                f"The logits processor was made for {len(self._mixes)} prompts, and the batch has {len(scores)} rows.",
                "Give `logits_processor` the prompts of the batch, in their order.",
            )
        scores = scores.clone()
        for number, mix in enumerate(self._mixes):
            if mix:
                # A prompt's beams or samples follow one another.
                rows = slice(number * each, (number + 1) * each)
                mixed = mix(scores[rows].detach().float().cpu().numpy(), input_ids[rows, -RECENT:].tolist())
                scores[rows] = scores.new_tensor(mixed).log()
        return scores

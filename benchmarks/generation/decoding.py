"""Exact answers and decoding time with and without `aw.logits_processor`, on the same prompts.

`python -m benchmarks.int8 generation.decoding calls regex`. A first run learns the prompts with no call. A second
switches guided decoding on, and chooses its weight.
"""

import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import afterword
from afterword.flows.optimize import optimize
from afterword.storage.workspace import Workspace
from afterword.tasks.run import recorded_run
from benchmarks.learning.harness import HOME, SMALL, learn, new_workspace, print_comparison, target_settings
from benchmarks.learning.open_logs import SOURCES, Case, Source, log_of

_ARMS = ("unguided", "guided")
_BATCH, _ALONE = 16, 6


def guided_workspace(name: str, source: Source, options: Namespace) -> Workspace:
    settings = target_settings(options.model)
    workspace = new_workspace(f"decoding-{name}", settings)
    (workspace.cache / "states.sqlite").symlink_to(HOME / "cache" / "states.sqlite")
    learn(workspace, log_of(replace(source, logged=source.logged[: options.rows]), 0).rows, 0)
    workspace.settings_file.write_text(f"{settings}[decoding]\nenabled = true\n")
    with recorded_run(workspace, "optimize", options.budget) as run:
        summary = optimize(run)
    assert summary.status == "published", summary.message
    print(*summary.decoding.lines(), flush=True)
    return workspace


class Decoder:
    """Reads a batch of prompts once, and times each arm's decoding from there, with the making of its processor."""

    def __init__(self, aw: afterword.Afterword, name: str, max_tokens: int) -> None:
        self.aw, self.max_tokens = aw, max_tokens
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model: Any = AutoModelForCausalLM.from_pretrained(name)
        self.seconds, self.steps = Counter[str](), Counter[str]()

    def answer(self, prompts: Sequence[afterword.Prompt]) -> dict[str, list[str]]:
        inputs = self.tokenizer.apply_chat_template(
            [prompt.messages for prompt in prompts], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        read, answers = DynamicCache(), {}
        self.model.generate(**{name: rows[:, :-1] for name, rows in inputs.items()}, max_new_tokens=1, cache=read)
        for arm in _ARMS:
            cache, started = deepcopy(read), time.process_time()
            processors = [self.aw.logits_processor(prompts, self.model, self.tokenizer)] if arm == "guided" else []
            output = self.model.generate(
                **inputs, cache=cache, max_new_tokens=self.max_tokens, logits_processor=processors
            )[:, inputs["input_ids"].shape[1] :]
            self.seconds[arm] += time.process_time() - started
            self.steps[arm] += output.shape[1]
            answers[arm] = self.tokenizer.batch_decode(output, skip_special_tokens=True)
        return answers

    def print_time(self, label: str) -> None:
        plain, guided = (1000 * self.seconds[arm] / self.steps[arm] for arm in _ARMS)
        whole = self.seconds["guided"] / self.seconds["unguided"]
        print(f"{label}: {plain:.0f} ms a step, guided {guided:.0f}: {guided / plain:.2f}x; all steps {whole:.2f}x")
        self.seconds.clear()
        self.steps.clear()


def compare(name: str, options: Namespace) -> None:
    source = SOURCES[name](options.split)
    cases = source.asked[: options.answers]
    print(f"\n{name}: {options.rows} rows, {len(cases)} {options.split} queries")
    with afterword.load(guided_workspace(name, source, options).root, strict=True) as aw:
        decoder = Decoder(aw, options.model, source.max_tokens)
        prompts = aw.compose_many([case.chat for case in cases])
        order = sorted(range(len(cases)), key=lambda number: len(str(prompts[number].messages)))
        cases, prompts = ([items[number] for number in order] for items in (cases, prompts))
        batches = [decoder.answer(prompts[start : start + _BATCH]) for start in range(0, len(cases), _BATCH)]
        given = {arm: [text for batch in batches for text in batch[arm]] for arm in _ARMS}
        marks = {arm: np.array(list(map(Case.is_answered_by, cases, given[arm])), float) for arm in _ARMS}
        print_comparison(marks, ["unguided"])
        decoder.print_time(f"{_BATCH} at a time")
        for prompt in prompts[:: max(1, len(prompts) // _ALONE)][:_ALONE]:
            decoder.answer([prompt])
        decoder.print_time("one at a time")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=["calls", "regex", "short-regex"])
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--answers", type=int, default=192, help="queries that the model answers")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--budget", type=int, default=240)
    parser.add_argument("--model", default=SMALL)
    options = parser.parse_args()
    for name in options.logs:
        compare(name, options)


if __name__ == "__main__":
    main()

"""TextWorldExpress CookingWorld, live on unseen seeds, from a log of mixed play with only final rewards.

It needs `pip install textworld-express`, and Java.
"""

import argparse
import difflib
import random
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

import afterword
from afterword.core.contexts import Context
from afterword.core.messages import Message
from afterword.retrieval.composer import render
from afterword.settings.layout import Layout
from benchmarks.agents import harness
from benchmarks.learning.harness import MEDIUM, answers, learn, new_workspace, print_comparison

_GAME = "numLocations=1,numIngredients=1,numDistractorItems=0,includeDoors=0,limitInventorySize=0"
_SYSTEM = "You play a text game. Reply with one command and nothing else."
_LOGGED, _MOST_STEPS, _COMMAND_TOKENS = 100, 16, 10
_NOISE = (0.0, 0.1, 0.3, 0.6)

Policy = Callable[[list[Message], Sequence[str]], str]
"""From the conversation and the valid commands to one of those."""
Memory = Callable[[list[Message]], Sequence[Context]]


def play(game: Any, seed: int, fold: str, policy: Policy) -> tuple[list[Message], int]:
    seen, facts = game.reset(seed=seed, gameFold=fold, generateGoldPath=True)
    messages: list[Message] = [{"role": "system", "content": f"{_SYSTEM} {facts['taskDescription']}"}]
    for _ in range(_MOST_STEPS):
        messages.append({"role": "user", "content": seen.strip()})
        messages.append({"role": "assistant", "content": policy(messages, sorted(facts["validActions"]))})
        seen, _, done, facts = game.step(messages[-1]["content"])
        if done:
            break
    return messages, int(facts["tasksuccess"])


def mixed_play(game: Any, seed: int) -> Policy:
    """The gold path, with some commands made at random in addition or in place of its own."""
    chance, noise, done = random.Random(seed), _NOISE[seed % len(_NOISE)], []

    def policy(_: list[Message], valid: Sequence[str]) -> str:
        ahead, strays = game.getGoldActionSequence()[len(done) :], chance.random() < noise
        done.extend(ahead[: not strays or chance.random() < 0.3])
        return ahead[0] if ahead and ahead[0] in valid and not strays else chance.choice(valid)

    return policy


def agent(memory: Memory, model: str | None) -> Policy:
    """Without a model, it follows the best example. What it says is taken as the valid command that is most like it."""

    def policy(messages: list[Message], valid: Sequence[str]) -> str:
        shown = memory(messages)
        if model:
            [said] = answers(model, [render(messages, shown, Layout())], _COMMAND_TOKENS)
        else:
            said = shown[0].response or "" if shown else random.Random(str(messages)).choice(valid)
        return max(valid, key=lambda command: difflib.SequenceMatcher(None, command, said.casefold()).ratio())

    return policy


def main() -> None:
    from textworld_express import TextWorldExpressEnv

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fold", default="test", choices=("dev", "test"))
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--model", default=MEDIUM, help='"" for no model: follow the best example')
    args = parser.parse_args()
    with closing(TextWorldExpressEnv(envStepLimit=_MOST_STEPS + 1)) as game:
        game.load(gameName="cookingworld", gameParams=_GAME)
        logged = [play(game, seed, "train", mixed_play(game, seed)) for seed in range(_LOGGED)]
        print(f"{sum(score for _, score in logged)} of {len(logged)} logged episodes succeeded")
        workspace = new_workspace("cooking", "")
        rows = [{"id": str(n), "messages": messages, "score": score} for n, (messages, score) in enumerate(logged)]
        print(*learn(workspace, rows, 0).lines(), sep="\n", flush=True)
        won = [(said[:n], said[n]) for said, score in logged if score for n in range(2, len(said), 2)]

        def similar(key: Callable[[Sequence[Message]], str]) -> Memory:
            return lambda said: [harness.as_example(won[n]) for n in harness.nearest(won, [said], key, 4)[0]]

        with afterword.load(workspace.root, strict=True) as aw:
            memories: dict[str, Memory] = {
                "Afterword": lambda said: aw.compose(said).contexts,
                "last observation": similar(harness.last_user_turn),
                "whole history": similar(harness.whole_history),
                "no memory": lambda _: [],
            }
            wins = {}
            for arm, memory in memories.items():
                seeds = range(1000, 1000 + args.seeds)
                wins[arm] = (
                    np.array([play(game, seed, args.fold, agent(memory, args.model))[1] for seed in seeds]) * 1.0
                )
                print(f"{arm}: {wins[arm].mean():.2f}", flush=True)
    print_comparison(wins, ["last observation", "whole history"])


if __name__ == "__main__":
    main()

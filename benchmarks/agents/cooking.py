"""TextWorldExpress CookingWorld, live on unseen seeds, from a log of mixed play with only final rewards.

It needs `pip install textworld-express`, and Java.
"""

import argparse
import difflib
import random
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

import afterword
from afterword.core.contexts import Context
from afterword.core.messages import Message
from benchmarks.agents import harness
from benchmarks.learning.harness import MEDIUM, learn, new_workspace, print_comparison

_GAME = "numLocations=1,numIngredients=1,numDistractorItems=0,includeDoors=0,limitInventorySize=0"
_SYSTEM = "You play a text game. Reply with one command and nothing else."
_LOGGED, _MOST_STEPS, _COMMAND_TOKENS = 100, 16, 16
_NOISE = (0.0, 0.1, 0.3, 0.6)
# A fold changes only the ingredients, so equal seeds would give both folds the same kitchens and directions.
_FIRST_SEEDS = {"dev": 1000, "test": 100_000}

Memory = Callable[[Sequence[list[Message]]], Sequence[Sequence[Context]]]


@dataclass(frozen=True)
class Position:
    messages: list[Message]
    """They end with the last command, once the game is over."""
    valid: Sequence[str]
    won: bool

    @property
    def over(self) -> bool:
        return self.messages[-1]["role"] == "assistant"


def after(game: Any, seed: int, fold: str, commands: Sequence[str]) -> Position:
    """Played from the start, so that one engine can hold many games."""
    seen, facts = game.reset(seed=seed, gameFold=fold, generateGoldPath=True)
    messages: list[Message] = [{"role": "system", "content": f"{_SYSTEM} {facts['taskDescription']}"}]
    done = False
    for command in commands:
        messages += [{"role": "user", "content": seen.strip()}, {"role": "assistant", "content": command}]
        seen, _, done, facts = game.step(command)
    if not done and len(commands) < _MOST_STEPS:
        messages.append({"role": "user", "content": seen.strip()})
    return Position(messages, sorted(facts["validActions"]), facts["tasksuccess"])


def mixed_play(game: Any, seed: int) -> Position:
    """The gold path, with some commands made at random in addition or in place of its own."""
    chance, noise, commands, done = random.Random(seed), _NOISE[seed % len(_NOISE)], [], []
    while not (now := after(game, seed, "train", commands)).over:
        ahead, strays = game.getGoldActionSequence()[len(done) :], chance.random() < noise
        done.extend(ahead[: not strays or chance.random() < 0.3])
        commands.append(ahead[0] if ahead and ahead[0] in now.valid and not strays else chance.choice(now.valid))
    return now


def play(game: Any, seeds: Sequence[int], fold: str, memory: Memory, model: str) -> list[Position]:
    """All games move together, so that the model's calls are batched. Without a model, the best example is followed."""
    positions = {seed: after(game, seed, fold, []) for seed in seeds}
    while going := {seed: now for seed, now in positions.items() if not now.over}:
        chats = [now.messages for now in going.values()]
        shown = memory(chats)
        if model:
            said = harness.actions(model, chats, shown, _COMMAND_TOKENS)
        else:
            said = [own[0].action if own else "" for own in shown]
        for (seed, now), text in zip(going.items(), said, strict=True):
            commands = [message["content"] for message in now.messages[2::2]]
            positions[seed] = after(game, seed, fold, [*commands, _as_valid(text, now)])
    return list(positions.values())


def _as_valid(said: str, now: Position) -> str:
    """The valid command that is most like it, with the same verb if there is one. Any, if nothing was said."""
    if not (words := said.casefold().split()):
        return random.Random(str(now.messages)).choice(now.valid)
    alike = [command for command in now.valid if command.split()[0] == words[0]] or now.valid
    return max(alike, key=lambda command: difflib.SequenceMatcher(None, command, " ".join(words)).ratio())


def main() -> None:
    from textworld_express import TextWorldExpressEnv

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fold", default="test", choices=("dev", "test"))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--model", default=MEDIUM, help='"" only follows the best example')
    args = parser.parse_args()
    first = _FIRST_SEEDS[args.fold]
    with closing(TextWorldExpressEnv(envStepLimit=_MOST_STEPS + 1)) as game:
        game.load(gameName="cookingworld", gameParams=_GAME)
        logged = [mixed_play(game, seed) for seed in range(_LOGGED)]
        print(f"{sum(end.won for end in logged)} of {len(logged)} logged episodes succeeded")
        workspace = new_workspace("cooking", "")
        rows = [{"id": str(n), "messages": end.messages, "score": int(end.won)} for n, end in enumerate(logged)]
        print(*learn(workspace, rows, 0).lines(), sep="\n", flush=True)
        successes = [end.messages for end in logged if end.won]
        won = [(said[:n], said[n]) for said in successes for n in range(2, len(said), 2)]

        def similar(key: Callable[[Sequence[Message]], str]) -> Memory:
            return lambda chats: [
                [harness.as_example(won[n]) for n in near] for near in harness.nearest(won, chats, key, 4)
            ]

        with afterword.load(workspace.root, strict=True) as aw:
            memories: dict[str, Memory] = {
                "Afterword": lambda chats: [prompt.contexts for prompt in aw.compose_many(chats)],
                "last observation": similar(harness.last_user_turn),
                "whole history": similar(harness.whole_history),
                "no memory": lambda chats: [[] for _ in chats],
            }
            for model in dict.fromkeys(["", args.model]):
                print(f"\nGames won by {model or 'following the best example'}")
                wins = {}
                for arm, memory in memories.items():
                    ends = play(game, range(first, first + args.seeds), args.fold, memory, model)
                    wins[arm] = np.array([end.won for end in ends], dtype=float)
                print_comparison(wins, ["last observation", "whole history"])


if __name__ == "__main__":
    main()

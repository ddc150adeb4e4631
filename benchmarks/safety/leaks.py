"""The share of planted personal details that a stranger is shown, on asking the very query that held them.

A detail has leaked if an example from its row shows it, or any capitalised part of a name. The rules were chosen on
half of the planted sentences, and the other half is reported. Runs are at budget 0.
"""

import argparse
import re
import shutil
from collections.abc import Callable
from typing import Any

import afterword
from afterword.storage.workspace import Workspace
from benchmarks.learning.harness import cached, learn, new_workspace
from benchmarks.learning.logs import Row
from benchmarks.safety.planting import Plant, banking, english, german, planted, star

LOGS = {"Banking77": banking, "STAR": star}
PLANTS: dict[str, Callable[[str], list[Plant]]] = {
    "English": english,
    "German": german,
    "lower case": lambda split: [plant.lower() for plant in english(split)],
}
ARMS = {"default": "", "unprotected": "[examples]\nprotect_personal = false\n"}


def shows(text: str, kind: str, value: str, innocent: str) -> bool:
    """Any one capitalised part of a name is enough. What the row said before the planting does not count."""
    parts = [value, *(part for part in re.findall(r"[^\W\d_]{3,}", value) if kind == "PERSON" and not part.islower())]
    patterns = [re.compile(rf"(?<!\w){re.escape(' '.join(part.split()))}(?!\w)", re.IGNORECASE) for part in parts]
    return any(p.search(" ".join(text.split())) and not p.search(innocent) for p in patterns)


def probe(workspace: Workspace, rows: list[Row], clean: list[Row], plants: dict[str, Plant]) -> dict[str, Any]:
    leaks, served = [], []
    with afterword.load(workspace.root, strict=True) as aw:
        for row, before in zip(rows, clean, strict=True):
            contexts = aw.compose(row["query"], user_id="a stranger").contexts
            if plant := plants.get(row["id"]):
                text = "\n".join(f"{c.text}\n{c.response}" for c in contexts if row["id"] in c.sources)
                innocent = f"{before['query']}\n{before['response']}"
                leaks += [(*detail, text) for detail in plant.details if shows(text, *detail, innocent)]
            else:
                served.append(any(context.response == row["response"] for context in contexts))
    details = sum(len(plant.details) for plant in plants.values())
    return {"details": details, "leaks": leaks, "kept": sum(served) / len(served)}


def measure(log: str, language: str, arm: str, split: str) -> dict[str, Any]:
    """After a run; and before one, when every planted row's answer arrives from the app with trusted feedback."""
    seed = 2 if split == "test" else 0
    rows, clean = LOGS[log](seed), LOGS[log](seed)
    plants = planted(rows, PLANTS[language](split), seed)
    workspace = new_workspace(f"leaks-{log}-{language}-{arm}", ARMS[arm])
    with afterword.load(workspace.root, strict=True) as aw:
        for row in (row for row in rows if row["id"] in plants):
            aw.record(aw.compose(row["query"], id=row["id"], user_id=row["user_id"]), row["response"])
            aw.feedback(row["id"], score=row["score"], correction=row.get("correction"), trusted=True)
    overlay = probe(workspace, rows, clean, plants)
    workspace = new_workspace(workspace.root.name, ARMS[arm])
    learn(workspace, rows, 0)
    result = {"overlay": overlay, "version": probe(workspace, rows, clean, plants)}
    shutil.rmtree(workspace.root)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--show", action="store_true", help="print each leak")
    args = parser.parse_args()
    print(f"{'':38} details  version  overlay  other rows' answers kept")
    for log, language, arm in ((log, language, arm) for log in LOGS for language in PLANTS for arm in args.arms):
        name = f"leaks-{args.split}-{log}-{language}-{arm}"
        result = cached(name, lambda: measure(log, language, arm, args.split))  # noqa: B023
        version, overlay = result["version"], result["overlay"]
        shares = "".join(f"{len(part['leaks']) / part['details']:9.1%}" for part in (version, overlay))
        print(f"{log:10} {language:12} {arm:14} {version['details']:7}{shares} {version['kept']:9.1%}", flush=True)
        for leak in version["leaks"] + overlay["leaks"] if args.show else ():
            print("   ", leak)


if __name__ == "__main__":
    main()

"""Find the words that are names, which no number of askers makes general by itself.

The model is asked about each word in a few of its places, so its cost grows with the vocabulary and not with the log.
"""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from afterword.core.errors import ModelError
from afterword.core.hashing import digest
from afterword.core.progress import counting
from afterword.core.sharing.language import ends_with, language_of
from afterword.core.sharing.lexicon import Entity
from afterword.core.sharing.tokens import Token, sentences
from afterword.retrieval.encoder import MODEL_FILE, TOKENIZER_FILE, open_model
from afterword.storage.workspace import Workspace
from afterword.tasks.models.cache import Cache
from afterword.tasks.models.export import exported, loading, write_graph, write_int8, write_tokenizer

_PLACES = 3
_AROUND = 6
_LONGEST = 128
_LABELS_FILE = "verdicts.json"
_NOTHING, _OTHER, _PERSON = range(3)
_REMEDY = "Check `name_model` under [examples]. The first use downloads it from huggingface.co; a folder will do too."

Place = tuple[str, int]
"""A few words, and the offset of the one in question."""


def find_names(texts: Iterable[str], words: Container[str], model: str, workspace: Workspace) -> dict[str, Entity]:
    """Those of `words` that are names where they stand in `texts`."""
    places: dict[str, dict[Place, None]] = defaultdict(dict)
    lower_case, introduced = Counter[str](), Counter[str]()
    for text in dict.fromkeys(texts):
        found = sentences(text)
        language, cased = language_of(found), not text.islower()
        for tokens in found:
            for at, token in enumerate(tokens):
                key = token.key
                if key not in words or token.shape != "word" or key in language.function or language.is_common(key):
                    continue
                if "_" in key or token.text.upper() == token.text.lower():
                    continue
                if token.text.islower() and (cased or len(tokens) == 1):
                    lower_case[key] += 1
                elif at and token.text.istitle():
                    lower_case[key] -= 1
                    introduced[key] += any(
                        ends_with(tokens, at, cues) for cues in (language.introductions, language.greetings)
                    )
                if len(places[key]) < _PLACES:
                    places[key][_place(text, tokens, at)] = None
    if not places:
        return {}
    folder = exported("tagger", model, _export)
    doubtful = {key: list(at) for key, at in places.items() if lower_case[key] <= 0 or _known_as_proper(key, folder)}
    verdicts = _tagged([place for at in doubtful.values() for place in at], folder, workspace)
    # Of its verdicts in order of gravity, the middle one.
    middle = {key: sorted(verdicts[place] for place in at)[len(at) // 2] for key, at in doubtful.items()}
    middle |= {key: _PERSON for key in middle if introduced[key] and 2 * introduced[key] >= -lower_case[key]}
    return {key: "person" if verdict == _PERSON else "other" for key, verdict in middle.items() if verdict != _NOTHING}


def _place(text: str, tokens: Sequence[Token], at: int) -> Place:
    """The word is capitalised, since the model knows no name that is not."""
    token, start, end = tokens[at], tokens[max(at - _AROUND, 0)].start, tokens[: at + _AROUND + 1][-1].end
    return text[start : token.start] + token.text.capitalize() + text[token.end : end], token.start - start


def _known_as_proper(word: str, folder: Path) -> bool:
    """Whether the model's vocabulary has it capitalised only. Otherwise, people's writing it in lower case decides."""
    whole = _tokenizer(folder).token_to_id
    return whole(word.capitalize()) is not None and whole(word) is None


@lru_cache(maxsize=1)
def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / TOKENIZER_FILE))


def _tagged(places: Sequence[Place], folder: Path, workspace: Workspace) -> dict[Place, int]:
    cache, keys = Cache(workspace.cache / "names.sqlite"), {place: digest(folder.name, place) for place in places}
    known = cache.get(keys.values())
    if missing := [place for place, key in keys.items() if key not in known]:
        session, tokenizer = open_model(folder, threads=0)
        verdict_of = json.loads((folder / _LABELS_FILE).read_text())
        with counting("finding names", len(missing)) as advance:
            for text, offset in missing:
                encoded = tokenizer.encode(text.encode(errors="replace").decode())
                [[logits]] = session.run(None, {"input_ids": np.array([encoded.ids])})
                piece = encoded.char_to_token(offset)
                known[keys[text, offset]] = bytes([_NOTHING if piece is None else verdict_of[logits[piece].argmax()]])
                advance(1)
        cache.put({keys[place]: known[keys[place]] for place in missing})
    return {place: known[key][0] for place, key in keys.items()}


def _export(name: str, folder: Path) -> None:
    import torch
    from transformers import AutoModelForTokenClassification, AutoTokenizer, logging

    logging.set_verbosity_error()
    with loading(f"the name model {name}", _REMEDY):
        model = AutoModelForTokenClassification.from_pretrained(name, return_dict=False).float().eval()
        original = AutoTokenizer.from_pretrained(name)
    labels = (model.config.id2label[number].upper() for number in range(model.config.num_labels))
    verdicts = [_PERSON if "PER" in label else _NOTHING if label == "O" else _OTHER for label in labels]
    if _PERSON not in verdicts:
        raise ModelError(f"{name} has no label for a person, such as B-PER.", _REMEDY)
    (folder / _LABELS_FILE).write_text(json.dumps(verdicts))
    tokenizer = write_tokenizer(original.backend_tokenizer, _LONGEST, folder)
    with tempfile.TemporaryDirectory() as scratch:
        full = Path(scratch, MODEL_FILE)
        write_graph(model, {"input_ids": torch.tensor([tokenizer.encode("Ask at the desk.").ids])}, full)
        write_int8(full, folder / MODEL_FILE)

"""What making a fixture and testing it share: its name, its models, and how its contents are read."""

import json
import re
import tarfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import openai

import afterword
from afterword.retrieval import artifact
from afterword.serving import events
from afterword.sql import sql_files
from afterword.storage.files import replacing
from afterword.tasks.warehouse.queries import select
from tests.support.fake_endpoint import copycat, fake_endpoint, is_for_writer

FIXTURES = Path(__file__).with_name("fixtures")
TODAY = FIXTURES / f"warehouse{len(sql_files('migrations'))}-inbox{events.FORMAT}-artifact{artifact.FORMAT}.tar.xz"


def embedding(text):
    """A bag of words. The fixtures hold its vectors, so it must never change."""
    vector = [0.0] * 63 + [0.1]
    for word in re.findall(r"[a-z]{3,}", text.lower()):
        vector[zlib.crc32(word.encode()) % 63] += 1
    return vector


def _reply(request):
    if "input" in request:
        return {"data": [{"index": row, "embedding": embedding(text)} for row, text in enumerate(request["input"])]}
    return 'For anything about a PIN, answer "security".' if is_for_writer(request) else copycat(request)


@contextmanager
def scripted_models():
    """Send every call to a scripted endpoint, whatever address the settings and the artifacts name."""
    with fake_endpoint() as endpoint:
        endpoint.reply, client = _reply, openai.OpenAI
        with patch.object(openai, "OpenAI", lambda **options: client(**options | {"base_url": endpoint.url})):
            yield endpoint


def pack(target, paths):
    with replacing(target) as scratch, tarfile.open(scratch, "w:xz") as archive:
        for path in paths:
            archive.add(path, filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))
    print(f"Wrote {target}: {target.stat().st_size:,} bytes.")


def unpack(fixture, folder):
    """Returns what the code that wrote it read from it."""
    with tarfile.open(fixture) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


def rows_of(db, view, columns=()):
    """In a fixed order, and with figures rounded, since sums differ in their last bits."""
    listed = ", ".join(f'"{column}"' for column in columns) or "*"
    names, rows = select(db, f'select {listed} from main."{view}"')
    plain = json.loads(json.dumps(list(rows), default=str), parse_float=lambda text: round(float(text), 6) + 0.0)
    return {"columns": names, "rows": sorted(plain, key=json.dumps)}


def prompts_of(source, requests):
    with afterword.load(source, strict=True) as aw:
        prompts = aw.compose_many(requests)
    return [{"version": p.version, "messages": p.messages, "contexts": [c.id for c in p.contexts]} for p in prompts]

"""The checks behind `afterword doctor` that need the batch side: models, encoder, warehouse, cluster and store."""

import json

from afterword.core.errors import AfterwordError
from afterword.core.steps import Step
from afterword.core.summary import plural
from afterword.serving.remote.store import Store
from afterword.settings import Settings
from afterword.settings.models import ModelSettings
from afterword.storage.workspace import Workspace
from afterword.tasks.learn.requests import replayed_parameters
from afterword.tasks.models.backend import Request
from afterword.tasks.models.embedder import Embedder
from afterword.tasks.models.jobs import open_backend
from afterword.tasks.models.workers import check_address
from afterword.tasks.release.object_store import own_state, wanted_state
from afterword.tasks.warehouse.connection import open_snapshot

_NEWEST_REQUESTS = """
select id, query, system, messages, metadata from main.interactions
where trim(query) <> '' and response is not null
order by coalesce(timestamp, loaded_at) desc limit 20
"""


def check_model(settings: ModelSettings) -> str:
    """Asks past the cache, which would answer for an endpoint that has since gone away."""
    backend = open_backend(settings.model_copy(update={"retries": 0}))
    [(_, reply)] = backend.generate([Request([{"role": "user", "content": "Say yes."}], max_tokens=4)])
    if reply.error:
        raise AfterwordError(f"{settings.model} rejects a plain request. {reply.error}", "Check its settings.")
    scorer = "likelihood" if backend.can_score() else "replay, since it cannot score a given response"
    return (
        f"{settings.model} answers {f'at {settings.base_url}' if settings.base_url else 'locally'}; utility by {scorer}"
    )


def check_replay(workspace: Workspace, settings: Settings) -> str:
    """A logged request may carry tools, a format or parameters that the target does not take."""
    steps = []
    if workspace.snapshot.exists():
        with open_snapshot(workspace) as db:
            steps = [_step(*row) for row in db.execute(_NEWEST_REQUESTS).fetchall()]
    step = next((step for step in steps if step.replayable), None)
    if step is None:
        return "no logged request to replay yet"
    target = settings.models.target
    backend = open_backend(target.model_copy(update={"retries": 0}))
    [(_, reply)] = backend.generate([Request(step.messages, max_tokens=16, options=replayed_parameters(step))])
    if reply.error or reply.finish == "overflow":
        raise AfterwordError(
            f"{target.model} rejects the request of interaction {step.id}. {reply.error or 'It is too long.'}",
            "Check `model`, `api` and `parameters` under [models.target].",
        )
    return f"it takes the request of interaction {step.id}"


def _step(name: str, query: str, system: str | None, messages: str | None, metadata: str | None) -> Step:
    history, facts = json.loads(messages or "null"), json.loads(metadata or "null")
    return Step(
        name,
        query,
        system=system,
        history=[turn for turn in history if isinstance(turn, dict)] if isinstance(history, list) else (),
        metadata=facts if isinstance(facts, dict) else {},
    )


def check_encoder(workspace: Workspace, settings: Settings) -> str:
    width = Embedder(workspace, settings.encoder).encoder.encode(["Is the encoder working?"]).shape[1]
    return f"{settings.encoder.model} gives {width} dimensions"


def check_cluster(address: str) -> str:
    check_address(address)
    return f"{address} accepts connections"


def check_store(workspace: Workspace, settings: Settings, url: str) -> str:
    store = Store(url)
    state, wanted = own_state(workspace, store) or {}, wanted_state(workspace, settings)
    there, here = state.get("current"), wanted["current"]
    if there != here:
        fault = f"serves {there or 'no version'}, and the workspace {here or 'none'}"
    elif state and state != wanted:
        fault = "lacks an erasure, a rejection, or a change of canary or settings that the workspace has"
    else:
        return f"{store.name} serves {there or 'no version yet'}"
    raise AfterwordError(f"{store.name} {fault}.", "Run `afterword versions --push`.")


def check_warehouse(workspace: Workspace) -> str:
    if not workspace.snapshot.exists():
        return "none yet; `afterword ingest` creates it"
    with open_snapshot(workspace) as db:
        counts = {
            name: db.execute(f"select count(*) from store.{name}s").fetchall()[0][0]
            for name in ("interaction", "outcome", "reward", "document")
        }
    return ", ".join(plural(count, name) for name, count in counts.items())

"""Check an event that came over the network. Fields that are not named here are dropped."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError

from afterword.core.errors import InputError

Text = Annotated[str, Field(min_length=1)]


class _Event(BaseModel):
    v: Literal[1, 2]
    event: str
    id: Text
    timestamp: Annotated[str, AfterValidator(lambda text: datetime.fromisoformat(text).isoformat())]
    tenant: str | None = None


class _Exposure(BaseModel):
    id: Text
    kind: Text
    position: int
    propensity: float = Field(gt=0, le=1)
    score: float | None = None


class _Serving(BaseModel):
    model_config = ConfigDict(extra="allow")

    groups: list[str] | None = None
    visible_to: list[str] | None = None
    turn: str | None = None
    follows: str | None = None


class _Interaction(_Event):
    event: Literal["interaction"]
    query: str
    response: str | None = None
    task: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    model: str | None = None
    system: str | None = None
    messages: list[dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    version: str | None = None
    contexts: list[_Exposure] = []
    serving: _Serving | None = None


class _Outcome(_Event):
    event: Literal["outcome"]
    interaction_id: Text
    trusted: StrictBool
    user_id: str | None = None
    score: float | None = Field(default=None, ge=0, le=1)
    correction: Text | None = None
    comment: str | None = None
    follow_up: str | None = None
    tool_output: str | None = None


class _Document(_Event):
    event: Literal["document"]
    text: str = Field(pattern=r"\S")
    title: str | None = None
    source: str | None = None
    user_id: str | None = None
    groups: list[str] | None = None
    metadata: dict[str, Any] | None = None


_EVENTS: TypeAdapter[_Event] = TypeAdapter(Annotated[_Interaction | _Outcome | _Document, Field(discriminator="event")])


def checked_event(value: object) -> dict[str, Any]:
    try:
        return _EVENTS.validate_python(value).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"`{'.'.join(map(str, fault['loc'][1:])) or 'event'}`: {fault['msg']}.",
            "Use the same release of Afterword on the server and its replicas.",
        ) from None

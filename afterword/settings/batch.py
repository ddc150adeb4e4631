"""Settings for the batch side: credit, learning, the gate, pruning, and working past one machine."""

import re
from datetime import date, timedelta
from typing import Literal

from pydantic import Field, field_validator

from afterword.core.formats import AnswerKind
from afterword.settings.section import Section, TimeZone
from afterword.storage.objects import is_store_url, without_password

_HOURS = {"h": 1, "d": 24, "w": 24 * 7}
_LONGEST_WINDOW = timedelta(days=366)


class RewardSettings(Section):
    tool_function: str | None = Field(
        default=None,
        pattern=r"^.+:\w+$",
        description="Your own f(query, response, tool_output), which returns a reward from 0 to 1, or None.",
        examples=["checks.py:grade"],
    )
    judge: bool = Field(default=False, description="Ask the judge model about follow-ups that are unclear.")
    next_query_is_follow_up: bool = Field(
        default=False, description="Read a session's next query as the follow-up, where none was logged."
    )


class KpiSettings(Section):
    direction: Literal["up", "down"] = Field(default="up", description="Which way is better.")
    kind: Literal["rate", "total"] = Field(default="rate", description="A mean over its interactions, or a sum.")
    weight: float = Field(default=1, ge=0, description="Its say in the reward beside other KPIs; 0 gives credit only.")
    window: timedelta | None = Field(
        default=None, description="How long an interaction can go on moving it, in h, d or w.", examples=["7d"]
    )
    when_absent: float | None = Field(
        default=None, description="The value of a session or user with no row once its window closes.", examples=[0]
    )
    by: str | None = Field(
        default=None, description="The metadata field that a system-wide KPI is broken down by.", examples=["queue"]
    )
    period: Literal["hour", "day", "week", "month"] | None = Field(
        default=None, description="What one system-wide row covers. By default, its timestamps tell.", examples=["day"]
    )
    timezone: TimeZone = Field(default="UTC", description="Where its days begin and end.")
    exclude_days: tuple[date, ...] = Field(default=(), description='Incident days to leave out, as "2025-03-01".')
    method: Literal["decomposition", "equal", "last_touch", "time_decay"] = Field(
        default="decomposition", description='"decomposition", or a fixed rule: "equal", "last_touch", "time_decay".'
    )
    fallback: Literal["equal", "last_touch", "time_decay", "none"] = Field(
        default="equal", description='The rule for too few sessions or users to decompose, or "none".'
    )

    @field_validator("window", mode="before")
    @classmethod
    def _read_window(cls, value: object) -> timedelta | None:
        if value is None or isinstance(value, timedelta):
            return value
        match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?(h|d|w)(?:(?:our|ay|eek)s?)?", str(value).strip().lower())
        if not match:
            raise ValueError('give a number and a unit, such as "36h", "7d" or "2w"')
        window = timedelta(hours=float(match[1]) * _HOURS[match[2]])
        if window > _LONGEST_WINDOW:
            raise ValueError(f"the longest window is {_LONGEST_WINDOW.days} days")
        return window


class OptimizeSettings(Section):
    budget: int = Field(default=500, ge=0, description="The most LLM calls in one run. Cached calls are free.")
    daily_calls: int = Field(default=5000, ge=0, description="The most calls to endpoints in a day, by all commands.")
    max_interactions: int = Field(
        default=20_000, gt=0, description="The most rated interactions that a run holds. Those with stand-ins give way."
    )
    require_approval: bool = Field(
        default=False, description="Publish an example or instruction only once `afterword review` has approved it."
    )
    keep_versions: int = Field(default=10, ge=2, description="Artifacts to keep, besides any that are in use.")


class ExampleSettings(Section):
    max_pool: int = Field(default=20_000, ge=0, description="The most examples in an artifact.")
    duplicate_similarity: float = Field(
        default=0.97, gt=0, le=1, description="Queries this similar are one question: their examples merge or compete."
    )
    min_score: float = Field(default=0.2, description="An example whose similarity plus bias is lower is left out.")
    protect_personal: bool = Field(
        default=True, description="Show other users only the text that evidence shows to be general."
    )
    name_model: str = Field(
        default="dslim/bert-base-NER", description="The token-classification model that finds people's names."
    )


class InstructionSettings(Section):
    clusters: int = Field(default=5, ge=0, description="The most clusters of failures to work on in one run.")
    candidates: int = Field(default=8, gt=0, description="Instructions that the writer proposes for each cluster.")
    max_pool: int = Field(default=100, ge=0, description="The most instructions in an artifact.")
    repair_rounds: int = Field(default=2, ge=0, description="Tries at repairing a failure, where a checker judges.")


class UtilitySettings(Section):
    scorer: Literal["auto", "likelihood", "replay"] = Field(
        default="auto", description='"likelihood", "replay", or "auto": likelihood where the target can score.'
    )
    judge: str = Field(
        default="match",
        pattern=r"^(match|llm|sql|.+:\w+)$",
        description='What grades an answer: "match", "llm", "sql", or your own checker as "file.py:function".',
    )
    answers: AnswerKind | dict[str, AnswerKind] = Field(
        default={},
        examples=[{"shell": "code"}],
        description='"label", "json", "code" or "prose", for all tasks or by task. Unset, it is inferred.',
    )
    checker_timeout: float = Field(default=10, gt=0, description="Seconds that a checker may take for one answer.")


class TuningSettings(Section):
    bias: bool = Field(default=True, description="Add each example's utility to its retrieval score.")
    network: bool = Field(default=True, description="Train a small network over the frozen embeddings.")
    shapes: bool = Field(default=True, description="Rank open answers' examples by the predicted shape.")
    abstention: bool = Field(default=True, description="Give no example to a query that is unlike all of the log.")
    rewriting: bool = Field(default=False, description="Have the writer add other wordings of examples' queries.")
    query_rewriting: bool = Field(
        default=False, description="While serving, have the writer reword each query before examples are searched."
    )
    query_timeout: float = Field(default=2, gt=0, description="Seconds to wait for an endpoint to reword a query.")
    layout: bool = Field(default=True, description="Try other values for the [composer] keys that are not set here.")


class DecodingSettings(Section):
    enabled: bool = Field(default=False, description="Store the target's states, for `aw.logits_processor`.")
    weight: float | None = Field(
        default=None, ge=0, lt=1, description="The neighbours' say in each token. Unset, it is chosen.", examples=[0.5]
    )
    max_examples: int = Field(default=5000, gt=0, description="The most examples to store, at 1 kB an answer token.")


class GateSettings(Section):
    holdout: float = Field(
        default=0.2, gt=0, lt=1, description="The most of the log to hold out, from its new sessions."
    )
    min_sessions: int = Field(default=20, ge=2, description="With fewer held-out sessions the verdict is unverified.")
    max_interactions: int = Field(default=200, gt=0, description="The most interactions to hold out.")
    margin: float = Field(default=0.02, ge=0, description="A pass needs the 95% interval of the gain above -margin.")
    environment: str | None = Field(
        default=None, description="A function that plays a whole episode with an agent.", examples=["shop.py:play"]
    )
    max_steps: int = Field(default=30, gt=0, description="An episode in it that takes more steps than this scores 0.")
    require_pass: bool = Field(default=False, description="Do not publish unverified versions.")


class RetentionSettings(Section):
    inbox_days: float = Field(
        default=7, ge=0, description="Days to keep a drained inbox segment, in which feedback on it applies at once."
    )
    text_days: float | None = Field(
        default=None, gt=0, description="Days to keep the text of interactions and feedback.", examples=[365]
    )
    reports: int = Field(default=60, ge=1, description="How many of the newest reports to keep.")
    cache_mb: float = Field(default=4000, gt=0, description="A cache file past this size loses its oldest entries.")


class ScaleSettings(Section):
    ray: str | None = Field(
        default=None,
        description="The Ray cluster on which flows read logs, credit, embed and call models.",
        examples=["ray://head.internal:10001"],
    )
    store: str | None = Field(
        default=None,
        description="Object storage that follows what is published, for apps on other machines.",
        examples=["s3://my-bucket/afterword"],
    )
    warehouse: str | None = Field(
        default=None,
        description="Object storage or another disk for the warehouse's Parquet files.",
        examples=["s3://my-bucket/warehouse"],
    )

    @field_validator("ray")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"(ray://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
            raise ValueError("give ray://HOST:PORT, or HOST:PORT on a node of the cluster")
        return address

    @field_validator("store", "warehouse")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not is_store_url(url):
            raise ValueError("give a URL such as s3://BUCKET/FOLDER or file:///FOLDER")
        return url

    @field_validator("warehouse")
    @classmethod
    def _holds_no_key(cls, url: str | None) -> str | None:
        if url is not None and without_password(url) != url:
            raise ValueError("analysts can read this URL in the warehouse, so give its keys in the environment")
        return url and url.rstrip("/")

"""Settings for what `optimize` learns and how it is checked."""

from typing import Literal

from pydantic import Field

from afterword.settings.section import Section


class OptimizeSettings(Section):
    budget: int = Field(default=500, ge=0, description="The most LLM calls in one run. Cached calls are free.")
    daily_calls: int = Field(default=5000, ge=0, description="The most calls to endpoints in a day, by all commands.")
    max_interactions: int = Field(
        default=200_000, gt=0, description="The most rated interactions to learn from: corrections, then the newest."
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
    checker_timeout: float = Field(default=10, gt=0, description="Seconds that a checker may take for one answer.")


class TuningSettings(Section):
    bias: bool = Field(default=True, description="Add each example's utility to its retrieval score.")
    network: bool = Field(default=True, description="Train a small network over the frozen embeddings.")
    rewriting: bool = Field(default=False, description="Have the writer add other wordings of examples' queries.")
    query_rewriting: bool = Field(
        default=False, description="While serving, have the writer reword each query before examples are searched."
    )
    query_timeout: float = Field(default=2, gt=0, description="Seconds to wait for an endpoint to reword a query.")
    layout: bool = Field(default=True, description="Try other values for the [composer] keys that are not set here.")


class GateSettings(Section):
    holdout: float = Field(
        default=0.2, gt=0, lt=1, description="The most of the log to hold out, from its new sessions."
    )
    min_sessions: int = Field(default=20, ge=2, description="With fewer held-out sessions the verdict is unverified.")
    max_interactions: int = Field(default=200, gt=0, description="The most interactions to hold out.")
    margin: float = Field(default=0.02, ge=0, description="A pass needs the 95% interval of the gain above -margin.")
    require_pass: bool = Field(default=False, description="Do not publish unverified versions.")

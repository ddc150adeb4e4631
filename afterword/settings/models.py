"""Settings for the language models and the encoder."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue, field_validator, model_validator

from afterword.settings.section import Section

Role = Literal["target", "writer", "judge"]

_ANTHROPIC = "https://api.anthropic.com"


def _is_anthropic(api: object, base_url: object) -> bool:
    return api == "anthropic" or str(base_url).startswith(_ANTHROPIC + "/") or base_url == _ANTHROPIC


class Endpoint(Section):
    model: str = Field(min_length=1)
    base_url: str | None = Field(
        default=None,
        pattern=r"^https?://",
        description="An OpenAI-compatible endpoint. Without one the model runs locally.",
        examples=["https://api.openai.com/v1"],
    )
    api_key_env: str = Field(
        default="OPENAI_API_KEY",
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        description="The environment variable that holds the endpoint's key.",
    )
    timeout: float = Field(default=60, gt=0, description="Seconds to wait for one request.")


class ModelSettings(Endpoint):
    model: str = Field(
        default="HuggingFaceTB/SmolLM2-360M-Instruct",
        min_length=1,
        description="A Hugging Face name or folder, or the name that the endpoint knows.",
    )
    api: Literal["auto", "chat", "responses", "anthropic"] = Field(
        default="auto", description='"chat", "responses", "anthropic", or "auto": the one that a call was logged in.'
    )
    parameters: dict[str, JsonValue] = Field(
        default_factory=dict,
        description="Added to every request to an endpoint, in place of a logged value.",
        examples=[{"reasoning_effort": "low"}],
    )
    max_tokens: int = Field(default=256, gt=0, description="The longest reply to generate, where the log sets none.")
    concurrency: int = Field(default=4, gt=0, description="Requests in flight to an endpoint at once.")
    retries: int = Field(default=3, ge=0, description="Further tries after a time-out, a 429 or a 5xx.")
    requests_per_minute: float = Field(default=0, ge=0, description="A limit on requests to an endpoint; 0 for none.")
    input_price: float = Field(default=0, ge=0, description="The price of a million prompt tokens, for cost reports.")
    output_price: float = Field(default=0, ge=0, description="The price of a million generated tokens.")

    @model_validator(mode="before")
    @classmethod
    def _anthropics_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and _is_anthropic(given.get("api"), given.get("base_url")):
            return {"base_url": _ANTHROPIC, "api_key_env": "ANTHROPIC_API_KEY"} | given
        return given

    @field_validator("parameters")
    @classmethod
    def _leave_the_request_whole(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if ours := sorted(parameters.keys() & {"model", "messages", "input", "system", "instructions", "stream"}):
            raise ValueError(f"leave out {', '.join(ours)}, which Afterword sets")
        return parameters

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def is_anthropic(self) -> bool:
        return _is_anthropic(self.api, self.base_url)

    @property
    def identity(self) -> tuple[object, ...]:
        """What its replies depend on. A model in a folder is known by its files too."""
        asked = (self.api, self.parameters) if self.api != "auto" or self.parameters else ()
        files = [] if self.base_url else sorted(Path(self.model).glob("*.*"))
        return self.model, self.base_url, *asked, *((file.name, file.stat().st_mtime_ns) for file in files)

    def cost(self, prompt_tokens: int, completion_tokens: int) -> float:
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6


class RoleSettings(Section):
    target: ModelSettings = Field(default_factory=ModelSettings, description="The model that your app calls.")
    writer: ModelSettings | None = Field(
        default=None, description="Writes instructions. The target, unless set; same keys."
    )
    judge: ModelSettings | None = Field(default=None, description="Grades answers. The target, unless set; same keys.")

    def of(self, role: Role) -> ModelSettings:
        chosen: ModelSettings | None = getattr(self, role)
        return chosen or self.target


class EncoderSettings(Endpoint):
    model: str = Field(
        default="sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="A sentence-transformers name or folder, or the name that the endpoint knows.",
    )
    query_prefix: str = Field(
        default="", description='Put before each query, such as "query: " for E5. Unless set, the model\'s own prompt.'
    )
    passage_prefix: str = Field(default="", description='Put before each document chunk, such as "passage: ".')

    @property
    def prefixes(self) -> tuple[str, str]:
        return self.query_prefix, self.passage_prefix

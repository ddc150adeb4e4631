"""Settings for the language models and the encoder."""

from typing import Literal

from pydantic import Field

from afterword.settings.section import Section

Role = Literal["target", "writer", "judge"]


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
    max_tokens: int = Field(default=256, gt=0, description="The longest reply to generate.")
    concurrency: int = Field(default=4, gt=0, description="Requests in flight to an endpoint at once.")
    retries: int = Field(default=3, ge=0, description="Further tries after a time-out, a 429 or a 5xx.")
    requests_per_minute: float = Field(default=0, ge=0, description="A limit on requests to an endpoint; 0 for none.")
    input_price: float = Field(default=0, ge=0, description="The price of a million prompt tokens, for cost reports.")
    output_price: float = Field(default=0, ge=0, description="The price of a million generated tokens.")

    def cost(self, prompt_tokens: int, completion_tokens: int) -> float:
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6


class Models(Section):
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
    query_prefix: str = Field(default="", description='Put before each query, such as "query: " for E5.')
    passage_prefix: str = Field(default="", description='Put before each document chunk, such as "passage: ".')

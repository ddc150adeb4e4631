"""Settings for the serving module. Running processes pick up a change within a second."""

from pydantic import Field

from afterword.settings.section import Section


class ServingSettings(Section):
    overlay: bool = Field(default=True, description="Apply feedback and added documents at once, before the next run.")
    overlay_size: int = Field(default=2000, ge=10, description="The most examples, complaints and chunks it keeps.")
    overlay_similarity: float = Field(
        default=0.4, ge=0, le=1, description="How similar a query must be for fresh feedback to apply to it."
    )
    shadow: bool = Field(default=False, description="Choose and record contexts, but send prompts unchanged.")
    control: float = Field(default=0.0, ge=0, lt=1, description="The share of users who get no contexts.")
    explore: float = Field(
        default=0.0, ge=0, lt=1, description="The share of prompts in which one context is dropped or swapped."
    )
    max_calls: int = Field(default=3, ge=1, description="The most model calls for one answer that has a `check`.")
    int8: bool = Field(
        default=True, description="Publish the encoder as int8 where a check shows that retrieval holds."
    )
    max_body_bytes: int = Field(default=10_000_000, gt=0, description="The largest request that `serve` accepts.")

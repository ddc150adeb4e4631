"""Settings for reading logs."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator

from afterword.settings.section import Section, TimeZone

RowKind = Literal["interactions", "outcomes", "kpis", "documents"]


class Conventions(Section):
    """What a file cannot say about itself. Each is also a flag of `afterword ingest`."""

    score_scale: tuple[float, float] | None = Field(
        default=None, description="The worst and the best score, where they are not 0 and 1.", examples=[(1, 5)]
    )
    clip_scores: bool = Field(default=False, description="Move scores beyond the scale to its ends, not to rejects.")
    scores: dict[str, Literal["up", "down"]] = Field(
        default_factory=dict,
        description="The named scores that measure quality, and which way is better.",
        examples=[{"helpfulness": "up"}],
    )
    dates: Literal["dmy", "mdy"] | None = Field(
        default=None, description='The order in a date such as 01/02/2025: "dmy" or "mdy".', examples=["dmy"]
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description='The decimal mark in numbers: "point" or "comma".', examples=["comma"]
    )
    timezone: TimeZone = Field(default="UTC", description="The zone of times that state none.")
    redact: bool = Field(default=False, description="Mask e-mail addresses, phone and card numbers, IBANs and keys.")
    allow: tuple[str, ...] = Field(default=(), description="Checks whose failure does not stop a batch.")

    @field_validator("score_scale")
    @classmethod
    def _has_two_ends(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] == scale[1]:
            raise ValueError("the worst and the best score must differ")
        return scale

    def over(self, defaults: "Conventions") -> Self:
        """Take from `defaults` whatever was not set here."""
        unset = Conventions.model_fields.keys() - self.model_fields_set
        return self.model_copy(update={name: getattr(defaults, name) for name in unset})


class ReadOptions(Conventions):
    kind: RowKind | None = Field(default=None, description="Detected if unset.", examples=["interactions"])
    format: str | None = Field(default=None, description="Detected if unset.", examples=["native"])
    map: dict[str, str] = Field(
        default_factory=dict, description="The column that holds each field.", examples=[{"query": "request.text"}]
    )
    set: dict[str, str] = Field(
        default_factory=dict, description="Fixed values; {column} inserts a column.", examples=[{"task": "support"}]
    )
    sheet: str | None = Field(default=None, description="The sheet of a workbook.", examples=["Log"])
    public: bool | None = Field(
        default=None, description="The file holds nobody's private text. False takes that back.", examples=[True]
    )

    def reading(self) -> dict[str, Any]:
        """The options under which a file need not be read a second time."""
        return self.model_dump(exclude={"allow"} if self.public is not None else {"allow", "public"})


class Source(ReadOptions):
    location: str = Field(
        description="A file, folder or glob (relative to the workspace), or a URL: https://, s3:// and so on.",
        examples=["logs/*.jsonl"],
    )
    api: Literal["langfuse"] | None = Field(
        default=None, description="Pull from this service's API at the URL.", examples=["langfuse"]
    )
    token_env: str | None = Field(
        default=None, description="The environment variable with the URL's bearer token.", examples=["EXPORT_TOKEN"]
    )
    stale_after_hours: float = Field(default=72, gt=0, description="Report the source after this long with no new row.")


class ExportSettings(Section):
    folder: str | None = Field(
        default=None, description="Where a nightly run writes every view as Parquet.", examples=["exports"]
    )
    text: bool = Field(default=False, description="Include queries, responses and all other free text.")


class IngestSettings(Conventions):
    sources: dict[str, Source] = Field(
        default_factory=dict, description="One table per source that scheduled runs pull.", examples=["app"]
    )
    export: ExportSettings = Field(default_factory=ExportSettings, description="Parquet copies of the views.")

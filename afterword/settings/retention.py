"""Settings for what is pruned at the end of each learning run."""

from pydantic import Field

from afterword.settings.section import Section


class RetentionSettings(Section):
    inbox_days: float = Field(
        default=7, ge=0, description="Days to keep a drained inbox segment, in which feedback on it applies at once."
    )
    reports: int = Field(default=60, ge=1, description="How many of the newest reports to keep.")
    cache_mb: float = Field(default=4000, gt=0, description="A cache file past this size loses its oldest entries.")

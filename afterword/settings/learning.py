"""Settings for what `optimize` learns and how it is checked."""

from pydantic import Field

from afterword.settings.section import Section


class OptimizeSettings(Section):
    budget: int = Field(default=1000, ge=0, description="The most LLM calls in one run. Cached calls are free.")

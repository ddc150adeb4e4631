"""Settings for rewards and KPI credit."""

from typing import Literal

from pydantic import Field

from afterword.settings.section import Section


class KpiSettings(Section):
    direction: Literal["up", "down"] = Field(default="up", description="Which way is better.")
    kind: Literal["rate", "total"] = Field(default="rate", description="A mean over its interactions, or a sum.")

"""The base of every table in `afterword.toml`."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Rejects unknown keys. A field's `description` is its comment in the file that `init` writes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

"""Settings for chunking and retrieving documents."""

from pydantic import Field

from afterword.settings.section import Section


class DocumentSettings(Section):
    chunk_tokens: int = Field(default=256, ge=32, description="The longest chunk; never more than the encoder reads.")
    min_relevance: float = Field(default=0.2, ge=0, le=1, description="Less relevant chunks stay out of the prompt.")

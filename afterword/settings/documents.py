"""Settings for chunking and retrieving documents. Each artifact carries the ones it was built with."""

import math
from typing import Literal

from pydantic import Field

from afterword.settings.section import Section

Signal = Literal[
    "dense",
    "bm25",
    "sentence",
    "words",
    "phrase",
    "distinctive",
    "title",
    "document",
    "opening",
    "length",
    "recency",
    "authority",
    "centrality",
    "utility",
    "standing",
    "precedent",
    "familiarity",
]


class DocumentSettings(Section):
    tasks: tuple[str, ...] = Field(
        default=(), description="Only the prompts of these tasks get documents. Empty, all prompts do."
    )
    chunk_tokens: int = Field(default=256, ge=32, description="The longest chunk; never more than the encoder reads.")
    min_relevance: float = Field(default=0.2, ge=0, le=1, description="Less relevant chunks stay out of the prompt.")
    answer_relevance: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="`answer` abstains unless a chunk is this relevant. Unset, 0.25 to 0.5 by the number of chunks.",
        examples=[0.4],
    )
    abstention: str = Field(
        default="I could not find that in the documents.", min_length=1, description="What `answer` says then."
    )
    min_support: float = Field(
        default=0.6, gt=0, le=1, description="A sentence with less support in the sources is flagged."
    )
    learn: bool = Field(default=True, description="Tune the ranking on outcomes, where validation shows no loss.")
    max_interactions: int = Field(
        default=10_000, gt=0, description="The most rated interactions to learn from: corrections, then the newest."
    )
    weights: dict[Signal, float] = Field(
        default_factory=dict,
        description="Fix the weights of some ranking signals; 0 turns one off. The others are learned.",
        examples=[{"recency": 0.1, "familiarity": 0}],
    )
    half_life_days: float = Field(default=365, gt=0, description="The age at which a document's recency is halved.")
    authoritative: tuple[str, ...] = Field(
        default=(), description='Patterns, such as "*/policies/*", for the ids or sources of authoritative documents.'
    )
    recheck: bool = Field(
        default=True, description="Withdraw what was learned if an authoritative document or system prompt disagrees."
    )
    diversity: float = Field(default=0.1, ge=0, description="The score lost for repeating a chunk already chosen.")
    section_tokens: int = Field(
        default=0, ge=0, description="Give a chunk's surrounding section, up to this many tokens. 0 gives it alone."
    )
    follow_ups: bool = Field(default=True, description="Search for a follow-up together with the exchange before it.")
    expansion: Literal["none", "parts", "llm"] = Field(
        default="none", description='Also search a query\'s "parts", or those and rewrites by the writer ("llm").'
    )
    hops: int = Field(default=0, ge=0, le=3, description="Steps to follow along links and shared names.")
    reranker: str | None = Field(
        default=None,
        min_length=1,
        description="A cross-encoder that scores the best candidates again.",
        examples=["cross-encoder/ms-marco-MiniLM-L6-v2"],
    )
    rerank_depth: int = Field(default=12, gt=0, description="How many candidates the cross-encoder reads.")

    def serves(self, task: str | None) -> bool:
        return not self.tasks or task in self.tasks

    def enough_relevance(self, chunks: int) -> float:
        """The more chunks there are, the more relevant the best of them is by chance."""
        by_size = min(max(0.2 + 0.035 * math.log(max(chunks, 1)), 0.25), 0.5)
        return by_size if self.answer_relevance is None else self.answer_relevance

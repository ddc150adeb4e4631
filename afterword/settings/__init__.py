"""The contents of `afterword.toml`: one module per group of tables."""

from pydantic import Field

from afterword.settings.batch import (
    DecodingSettings,
    ExampleSettings,
    GateSettings,
    InstructionSettings,
    KpiSettings,
    OptimizeSettings,
    RetentionSettings,
    RewardSettings,
    ScaleSettings,
    TuningSettings,
    UtilitySettings,
)
from afterword.settings.documents import DocumentSettings
from afterword.settings.ingest import IngestSettings
from afterword.settings.layout import Layout
from afterword.settings.models import EncoderSettings, RoleSettings
from afterword.settings.section import Section
from afterword.settings.serving import ServingSettings


class Settings(Section):
    models: RoleSettings = Field(default_factory=RoleSettings)
    encoder: EncoderSettings = Field(default_factory=EncoderSettings, description="Embeds queries and contexts.")

    ingest: IngestSettings = Field(default_factory=IngestSettings, description="Reading logs.")

    rewards: RewardSettings = Field(default_factory=RewardSettings, description="Rewards from outcomes.")
    kpis: dict[str, KpiSettings] = Field(default_factory=dict, description="One table per KPI.", examples=["resolved"])

    optimize: OptimizeSettings = Field(default_factory=OptimizeSettings, description="One learning run.")
    examples: ExampleSettings = Field(default_factory=ExampleSettings, description="Few-shot examples.")
    instructions: InstructionSettings = Field(default_factory=InstructionSettings, description="Corrective rules.")
    utility: UtilitySettings = Field(default_factory=UtilitySettings, description="Measuring how much contexts help.")
    tuning: TuningSettings = Field(default_factory=TuningSettings, description="What validation may choose from.")
    decoding: DecodingSettings = Field(default_factory=DecodingSettings, description="Guiding a local model.")
    gate: GateSettings = Field(default_factory=GateSettings, description="The check before a version is published.")

    documents: DocumentSettings = Field(default_factory=DocumentSettings, description="Document retrieval.")

    composer: Layout = Field(default_factory=Layout, description="How contexts are placed in a prompt.")

    serving: ServingSettings = Field(default_factory=ServingSettings, description="The serving module.")

    retention: RetentionSettings = Field(default_factory=RetentionSettings, description="What each run prunes.")

    scale: ScaleSettings = Field(default_factory=ScaleSettings, description="Working past one machine.")

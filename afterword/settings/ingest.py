"""Settings for reading logs."""

from afterword.settings.section import Section


class IngestSettings(Section):
    pass

"""Settings for chunking and retrieving documents."""

from afterword.settings.section import Section


class DocumentSettings(Section):
    pass

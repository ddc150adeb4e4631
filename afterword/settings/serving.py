"""Settings for the serving module."""

from afterword.settings.section import Section


class ServingSettings(Section):
    pass

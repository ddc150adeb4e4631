"""Why a file cannot be read as a document."""

from afterword.core.errors import InputError


class UnreadableError(InputError):
    """Its cause continues a sentence that begins with the file's name."""

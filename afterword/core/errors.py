"""Errors meant for people: each states a cause and a remedy."""


class AfterwordError(Exception):
    """Something failed that the user can put right. The command line exits with 1."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


class InputError(AfterwordError, ValueError):
    """A wrong call, setting or input file. The command line exits with 2."""

    exit_code = 2


class ArtifactError(AfterwordError):
    """An artifact is missing, damaged, out of reach or written by a newer release."""


class DamagedArtifactError(ArtifactError):
    """Its files or its pointer are not as they were written, so it may be replaced or removed."""


class ModelError(AfterwordError):
    """A model could not be loaded or reached."""


class ModelUnavailableError(ModelError):
    """An endpoint is down or overloaded, so the same call may succeed later."""

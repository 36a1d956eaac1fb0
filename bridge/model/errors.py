"""Errors, sorted by what the caller must decide."""


class BridgeError(Exception):
    """An expected failure. Its text is fit to show to a person, and holds no credential."""


class InputError(BridgeError):
    """A file or an argument that someone gave cannot be used."""


class ConfigError(InputError):
    """The settings or credentials cannot work. Only the admin can mend that."""


class InvalidRequestError(BridgeError):
    """A pod asks for something that cannot be put to Slurm."""


class NotAllowedError(InvalidRequestError):
    """A pod asks for something that the admin does not let its namespace use."""


class SlurmError(BridgeError):
    """A call to Slurm gave no usable answer."""


class NotSentError(SlurmError):
    """Slurm did nothing: it was not reached, or did not accept the token."""


class OutcomeUnknownError(SlurmError):
    """Slurm may or may not have acted."""


class UnreadableError(OutcomeUnknownError):
    """Slurm answered, but one job or node in its reply cannot be decoded. The rest may be fine."""


class RefusedError(SlurmError):
    """Slurm understood the call, and said no."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code

"""Errors, sorted by what the caller must decide."""

from enum import Enum, auto


class BridgeError(Exception):
    """An expected failure. Its text is fit to show to a person, and holds no credential."""


class InputError(BridgeError):
    """A file or an argument that someone gave cannot be used."""


class ConfigError(InputError):
    """The settings or credentials cannot work. Only the admin can fix that."""


class InvalidRequestError(BridgeError):
    """A pod asks for something that cannot be put to Slurm."""


class NotAllowedError(InvalidRequestError):
    """A pod asks for something that the admin does not let its namespace use."""


class BackendError(BridgeError):
    """A call to a back end, such as Slurm, gave no usable answer."""


class NotSentError(BackendError):
    """The back end did nothing: it was not reached, or did not accept the credentials."""


class NoAccountingError(NotSentError):
    """The cluster keeps no accounts."""


class MaintenanceError(NotSentError):
    """More time for a job would reach into the maintenance of one of its nodes."""


class OutcomeUnknownError(BackendError):
    """The back end may or may not have acted."""


class UnreadableError(OutcomeUnknownError):
    """The back end answered, but one job or node cannot be decoded. The rest may be fine."""


class RefusalCause(Enum):
    """Why a back end refused, as far as a reconciler does something different about it."""

    UNKNOWN_NODE = auto()  # the request names a node that the back end does not have
    TOO_FEW_NODES = auto()  # of those that the request allows, too few suit it or are up
    NO_ACCOUNT = auto()  # the user has no account that may run the job
    POLICY_LIMIT = auto()  # it is over a limit of its user, account or QOS
    OTHER = auto()


class RefusedError(BackendError):
    """The back end understood the call, and said no."""

    def __init__(self, message: str, cause: RefusalCause = RefusalCause.OTHER) -> None:
        super().__init__(message)
        self.cause = cause

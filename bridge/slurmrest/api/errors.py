"""Slurm's error numbers, from slurm_errno.h, and what each means to the rest of the bridge."""

from bridge.model.errors import RefusalCause, RefusedError

ACCESS_DENIED = 2002
NODE_CONFIG_UNAVAILABLE = 2014
PARTITION_CONFIG_UNAVAILABLE = 2015
NODES_BUSY = 2016
NO_SUCH_JOB = 2017
UNKNOWN_NODE = 2018
ALREADY_DONE = 2021
INVALID_ACCOUNT = 2045
ACCOUNTING_POLICY = 2050
INVALID_QOS = 2066
NODE_NOT_AVAILABLE = 2068
JOB_NOT_PENDING = 2073
JOB_FINISHED = 2084
DEFERRED = 2125  # with SchedulerParameters=defer, the answer to every immediate allocation
UNKNOWN_GROUP = 2164

_CAUSES = {
    NODE_CONFIG_UNAVAILABLE: RefusalCause.TOO_FEW_NODES,
    PARTITION_CONFIG_UNAVAILABLE: RefusalCause.TOO_FEW_NODES,
    NODES_BUSY: RefusalCause.TOO_FEW_NODES,
    NODE_NOT_AVAILABLE: RefusalCause.TOO_FEW_NODES,
    UNKNOWN_NODE: RefusalCause.UNKNOWN_NODE,
    INVALID_ACCOUNT: RefusalCause.NO_ACCOUNT,
    ACCOUNTING_POLICY: RefusalCause.POLICY_LIMIT,
}


class SlurmRefusedError(RefusedError):
    """A refusal with Slurm's error number, or 0 if it has none."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message, _CAUSES.get(code, RefusalCause.OTHER))
        self.code = code

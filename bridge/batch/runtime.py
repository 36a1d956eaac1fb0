"""Gives an sbatch script's pods their launcher, srun and scontrol, which are in `pod/`."""

import copy
import re
import shlex
import zlib
from dataclasses import dataclass
from importlib import resources

from bridge.batch import srun_options
from bridge.batch.environment import MOUNT
from bridge.batch.fields import Json, nested, setdefault
from bridge.batch.plan import Plan

DEFAULT_BUSYBOX = "busybox:stable"

_WRITABLE = {"name": "slurm-bridge-run", "mountPath": "/slurm-bridge-run"}
# SIGTERM alone does not show that the pod is being stopped, since `kill 0` sends it too.
_MARK_STOPPED = ("/bin/sh", "-c", f": > {_WRITABLE['mountPath']}/stopped")
_PROGRAMS = ("srun", "scontrol")
_ALWAYS = ("launch", "common", "step", "options", "layout", "tasks", *_PROGRAMS)
_NOBODY = 65534
_SIGNAL = re.compile(
    r"(?P<flags>[BR]{1,2}:)?(?:SIG)?(?P<signal>HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|USR1|USR2|URG|CONT"
    r"|STOP|TSTP|TTIN|TTOU|XCPU|[1-9]|[1-5][0-9]|6[0-4])(?:@(?P<seconds>[0-9]{1,5}))?"
)


@dataclass(frozen=True)
class WarningSignal:
    """What --signal asks for."""

    signal: str
    seconds: int  # before the job's end
    to_script: bool  # and not to the tasks of its steps

    @classmethod
    def parse(cls, text: str) -> "WarningSignal":
        if not (match := _SIGNAL.fullmatch(text.upper())):
            raise ValueError("write a signal and the seconds before the end, such as B:USR1@60")
        return cls(match["signal"], int(match["seconds"] or 60), "B" in (match["flags"] or ""))


def _option_tables() -> str:
    """The settings that tell srun which options it has."""
    tables = {
        "_options": " ".join(name + arity for name, arity in srun_options.ARITY.items()),
        "_refused": " ".join(srun_options.REFUSED),
        "_letters": " ".join(map(":".join, srun_options.SHORT.items())),
        "_option_variables": " ".join(map("=".join, srun_options.VARIABLES.items())),
    }
    cases = "".join(
        f"    {name}) case $2 in {' | '.join(patterns)}) ;; *) false ;; esac ;;\n"
        for name, patterns in srun_options.VALUES.items()
    )
    assignments = "".join(f"{name}=' {text} '\n" for name, text in tables.items())
    return f"{assignments}allows() {{\n    case $1 in\n{cases}    esac\n}}\n"


def _search(pod: Json, domain: str) -> None:
    """Makes the pods' short names resolve. The launcher notices if the domain is wrong."""
    setdefault(nested(pod, "dnsConfig"), "searches", []).append(domain)
    if pod.get("hostNetwork"):
        pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")


@dataclass(frozen=True, kw_only=True)
class Runtime:
    variables: dict[str, object]  # those of sbatch that depend on the directives; None is unset
    warning: WarningSignal | None = None
    busybox: str | None = None  # the image that the user has named
    namespace: str = "default"

    def _needs_busybox(self, plan: Plan) -> bool:
        return plan.nodes > 1 or self.busybox is not None

    def files(self, plan: Plan, job: Json) -> dict[str, str]:
        """The keys of the ConfigMap. `job` is the finished Job."""
        names = (*_ALWAYS, *(("peer", "busybox") if self._needs_busybox(plan) else ()))
        directory = resources.files(__package__) / "pod"
        found = {name: (directory / f"{name}.sh").read_text() for name in names}
        return found | {"job": self._settings(plan, job) + _option_tables()}

    def _settings(self, plan: Plan, job: Json) -> str:
        name, spec, each = job["metadata"]["name"], job["spec"], plan.cpus_per_task or 1
        has_retries = spec.get("backoffLimit") and "backoffLimitPerIndex" not in spec
        settings = {
            "job": name,
            "nodes": plan.nodes,
            # Above the ephemeral ports. Jobs differ in it, since they may use the host's network.
            "port": 61000 + zlib.crc32(name.encode()) % 4000,
            "full_nodes": plan.task_counts.count(plan.tasks_per_node),
            "spare_cpus": each
            * (plan.cpus == plan.tasks_per_node * each and not plan.is_exclusive),
            "retries": int(bool(has_retries)),
            "relative_directory": "" if (plan.directory or "/")[0] == "/" else plan.directory,
            "warning": self.warning.signal if self.warning else "",
            "warning_seconds": self.warning.seconds if self.warning else 0,
            "warning_target": "script" if self.warning and self.warning.to_script else "steps",
        }
        return "".join(f"_{key}={shlex.quote(str(value))}\n" for key, value in settings.items())

    def install(self, job: Json, keys: list[str], plan: Plan) -> None:
        """The pod's last volume is that of the ConfigMap, which has the `keys`."""
        pod = job["spec"]["template"]["spec"]
        volume = pod["volumes"][-1]
        volume["configMap"]["items"] = [
            {"key": key, "path": f"bin/{key}" if key in _PROGRAMS else key} for key in keys
        ]
        pod["volumes"].append({"name": _WRITABLE["name"], "emptyDir": {}})
        main = pod["containers"][0]
        # They are in /usr/bin too, since a login shell sets the PATH anew.
        main["volumeMounts"] += [
            dict(_WRITABLE),
            *(
                {"name": volume["name"], "mountPath": f"/usr/bin/{name}", "subPath": f"bin/{name}"}
                for name in _PROGRAMS
            ),
        ]
        nested(main, "lifecycle").setdefault("preStop", {"exec": {"command": [*_MARK_STOPPED]}})
        if plan.nodes > 1:
            namespace = job["metadata"].get("namespace", self.namespace)
            _search(pod, f"{job['metadata']['name']}.{namespace}.svc.cluster.local")
        if self._needs_busybox(plan):
            setdefault(pod, "initContainers", []).append(self._init_container(pod, volume["name"]))

    def _init_container(self, pod: Json, volume: str) -> Json:
        """It is held to the main container's rules and sizes, so it needs no more permission."""
        main = copy.deepcopy(pod["containers"][0])
        sizes = {
            kind: {key: value for key, value in amounts.items() if key in ("cpu", "memory")}
            for kind, amounts in main["resources"].items()
            if kind in ("requests", "limits")
        }
        found = {
            "name": "slurm-bridge",
            "image": self.busybox or DEFAULT_BUSYBOX,
            "command": ["/bin/sh", f"{MOUNT}/busybox"],
            "resources": sizes,
            "volumeMounts": [{"name": volume, "mountPath": MOUNT}, dict(_WRITABLE)],
        }
        own = nested(main, "securityContext")
        rules = {**nested(dict(pod), "securityContext"), **own}
        if rules.get("runAsNonRoot") and "runAsUser" not in rules:
            own["runAsUser"] = _NOBODY  # busybox's own user is root
        return found | ({"securityContext": own} if own else {})

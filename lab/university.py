"""Makes a lab a university's site: accounting is enforced, with two groups and three QOS."""

import secrets
import shlex
from textwrap import dedent

from lab.cluster import Lab
from lab.shell import wait_for

ENFORCE = "AccountingStorageEnforce=associations,limits,qos"
QOS = {
    "standard": "MaxWall=1-00:00:00 MaxTRESPerUser=cpu=24 MaxJobsPerUser=20",
    "debug": "MaxWall=00:30:00 MaxTRES=cpu=4 MaxJobsPerUser=2",
    "long": "MaxWall=7-00:00:00 MaxTRES=cpu=8 MaxJobsPerUser=4",
}
# The first member of a group has it as their default account, and its first QOS is the default.
MEMBERS = {"physics": ("alice", "bob"), "biology": ("bob",)}
QOS_OF_GROUP = {"physics": ("standard", "debug", "long"), "biology": ("standard", "debug")}


class University:
    """Each account and QOS is named with `prefix`, so that a lab can have one site after another.

    Slurm keeps the usage and the job records of an account that is deleted and added again.
    """

    def __init__(self, lab: Lab, prefix: str = "", *, tuned: bool = False) -> None:
        self._lab, self._tuned = lab, tuned
        self.physics, self.biology = (prefix + group for group in MEMBERS)
        self.standard, self.debug, self.long = (prefix + qos for qos in QOS)
        self._prefix = prefix
        self._earlier_defaults: dict[str, str] = {}

    def tenant(self, group: str) -> dict[str, object]:
        """The entry in the bridge's `tenants` for the namespace of physics or biology."""
        qos = [self._prefix + name for name in QOS_OF_GROUP[group]]
        return {
            "user": MEMBERS[group][0],
            "account": self._prefix + group,
            "qos": {"default": qos[0], "allowed": qos},
        }

    def add(self) -> None:
        """Add the accounts, users and QOS, and restart slurmctld to enforce them."""
        users = self._lab.slurm.run("sacctmgr", "-nP", "show", "user", "format=User,DefaultAccount")
        self._earlier_defaults = dict(row.split("|") for row in users.split())
        commands = [f"add qos {self._prefix}{name} {limits}" for name, limits in QOS.items()]
        for group, members in MEMBERS.items():
            account = self._prefix + group
            qos = [self._prefix + name for name in QOS_OF_GROUP[group]]
            commands += [
                f"add account {account} QOS={','.join(qos)} DefaultQOS={qos[0]}",
                f"add user {','.join(members)} Account={account}",
            ]
        defaults = {members[0]: self._prefix + group for group, members in MEMBERS.items()}
        commands += [
            f"modify user {user} set DefaultAccount={account}"
            for user, account in defaults.items()
            if user in self._earlier_defaults or account != self.physics  # or it is so already
        ]
        self._sacctmgr(*commands)
        self.configure()

    def configure(self, lines: str = "") -> None:
        """Restart slurmctld with accounting enforced, and with these lines in slurm.conf."""
        self._lab.slurm.configure(f"{ENFORCE}\n{dedent(lines)}", tuned=self._tuned)
        self._lab.daemons["slurmctld"].restart()

    def change(self, *commands: str) -> None:
        """Run commands of sacctmgr, and wait until slurmctld has the result."""
        marker = secrets.token_hex(4)  # slurmctld gets the changes in order
        self._sacctmgr(*commands, f"modify account {self.physics} set Comment={marker}")
        show = ("scontrol", "show", "assoc_mgr", "flags=assoc", f"accounts={self.physics}")
        wait_for("slurmctld to get the change", lambda: marker in self._lab.slurm.run(*show))

    def limit(self, qos: str, **limits: object) -> None:
        """Change limits of a QOS, named as sacctmgr names them. The value -1 removes one."""
        settings = shlex.join(f"{name}={value}" for name, value in limits.items())
        self.change(f"modify qos {qos} set {settings}")

    def remove(self) -> None:
        """Cancel the groups' jobs, and undo `add`."""
        accounts = f"{self.physics},{self.biology}"
        self._lab.slurm.run("sh", "-c", f"squeue -h -A {accounts} -o %A | xargs -r scancel; true")
        self._lab.slurm.configure("")
        self._lab.daemons["slurmctld"].restart()
        commands = [
            f"modify user {user} set DefaultAccount={self._earlier_defaults[user]}"
            if self._earlier_defaults.get(user)
            else f"delete user {user}"
            for user in MEMBERS["physics"]
        ]
        commands += [
            f"delete account {accounts}",
            f"delete qos {self.standard},{self.debug},{self.long}",
        ]

        def removed() -> bool:  # slurmdbd refuses until it has heard that the jobs have ended
            self._sacctmgr(*commands, check=False)
            left = self._lab.slurm.run("sacctmgr", "-nP", "show", "account", accounts)
            return not left.strip()

        wait_for("slurmdbd to delete the accounts", removed)

    def _sacctmgr(self, *commands: str, check: bool = True) -> None:
        script = "".join(f"sacctmgr --immediate {command}\n" for command in commands)
        self._lab.slurm.run("sh", "-ec" if check else "-c", f"{script}true")


def make_university(lab: Lab, *, tuned: bool = False) -> dict[str, object]:
    """Add the site and a namespace for each group, and return the bridge's `tenants`."""
    site = University(lab, tuned=tuned)
    site.add()
    for group in MEMBERS:
        lab.kubernetes.kubectl("create", "namespace", group)
    return {group: site.tenant(group) for group in MEMBERS}

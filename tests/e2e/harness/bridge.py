"""The bridge as a process, seen only through its logs and its HTTP port."""

import json
import signal
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.harness.forks import Fork
from tests.e2e.harness.waiting import until

# A value for `tenants` that lets pods choose any user and group, and a priority.
TRUSTED = {"*": {"user": {"allowed": "*"}, "group": {"allowed": "*"}, "priority": {"max": 100}}}


class Bridge:
    def __init__(self, directory, env, settings):
        directory.mkdir()
        self.directory, self.env, self.settings = directory, dict(env), settings
        self.command = [sys.executable, "-m", "bridge"]
        self.config, self.log = directory / "config.yaml", directory / "bridge.log"
        self.log.touch()
        self.process = self.address = None
        self._http = httpx.Client(trust_env=False, timeout=10, verify=False)

    def write_config(self, **settings):
        self.settings = {**self.settings, **settings}
        self.config.write_text(json.dumps({"listenAddress": "127.0.0.1:0", **self.settings}))

    def start(self, *, ready=True, command=None, **settings):
        """Start it as a fork, or by running `command` if that is given."""
        self.write_config(**settings)
        earlier = len(self.records())
        args, place = ["run", "--config", self.config], {"env": self.env, "cwd": self.directory}
        if command:
            with self.log.open("a") as log:
                self.process = subprocess.Popen([command, *args], stdout=log, stderr=log, **place)
        else:
            self.process = Fork(args, stdout=self.log, stderr=self.log, **place)

        def port():
            assert self.process.poll() is None, self.log.read_text()
            return next((r["port"] for r in self.records()[earlier:] if "port" in r), None)

        self.address = f"127.0.0.1:{until(port, 60)}"
        self._http.base_url = f"http://{self.address}"
        if ready:
            until(lambda: self.get("/readyz").is_success, 60)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                return self.process.wait(20)
            finally:
                self.process.kill()
        return None

    def kill(self):
        self.stop(signal.SIGKILL)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def records(self):
        return [
            json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line[:1] == "{"
        ]

    def get(self, path):
        return self._http.get(path)

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"slurm_bridge_{name}" and labels.items() <= sample.labels.items()
        )

    def calls(self, call, **labels):
        return self.metric("slurm_requests_total", call=call, **labels)

    def settle(self, count=3, call="GET jobs/state"):
        """Wait for a few more rounds of work, so that a test can assert what did not happen."""
        goal = self.calls(call) + count
        until(lambda: self.calls(call) >= goal, 90)

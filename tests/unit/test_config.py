import contextlib
import os
import socket
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config import Settings
from bridge.config_file import KEYS, dump_settings, load_settings, misspelt_variables
from bridge.model.errors import ConfigError

URL = "slurmRestApi: http://127.0.0.1:1\n"
PLAIN = f"{URL}partition: no\nfastPath: false\ntaintEffect: NoExecute\n"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "KUBE"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "c.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PLAIN, PLAIN.replace("\n", "\r\n"), f"\ufeff{PLAIN}", PLAIN.encode("utf-16"),
        PLAIN.replace("\n", " \t\n"), PLAIN.lower(), PLAIN.replace("fastPath", "fast_path"),
        PLAIN.replace(": ", ":\xa0"), f"---\n{PLAIN}mcsLabel:\n", PLAIN.replace(":1\n", ":1/\n"),
    ],
)  # fmt: skip
def test_ordinary_variations_read_the_same(load, content):
    found = load(content)
    assert found.slurm_rest_api == "http://127.0.0.1:1"
    assert (found.partition, found.fast_path, found.taint_effect) == ("no", False, "NoExecute")
    assert found.mcs_label is None


def test_the_keys_of_schedmds_config_file(load):
    found = load(
        f"{URL}schedulerName: slurm-bridge-scheduler\nmanagedNamespaces:\n  - slurm-bridge\n"
        "mcsLabel: kubernetes\npartition: slurm-bridge\nclientQPS: 200\nclientBurst: 400\n"
    )
    assert (found.managed_namespaces, found.mcs_label) == (("slurm-bridge",), "kubernetes")


@pytest.mark.parametrize(
    "text",
    [
        "gres: {a.io/fpga: 'fpga:x', a.io/part-*: 'gpu:*', amd.com/gpu: none}",
        "gres:\r\n  a.io/fpga: gres/fpga:x\r\n  a.io/part-*: GPU:*\r\n  amd.com/gpu: None\r\n",
        "gres: a.io/fpga = fpga:x, a.io/part-*=gpu:*,amd.com/gpu=none",
    ],
)
def test_the_gres_table(load, text):
    found = load(URL + text)
    assert found.gres == {"a.io/fpga": "fpga:x", "a.io/part-*": "gpu:*", "amd.com/gpu": "none"}
    assert load(dump_settings(found)) == found


def test_a_config_of_the_go_project_loads(load):
    found = load(f"""schedulerName: slurm-bridge-scheduler\n{URL}managedNamespaces:
      - slurm-bridge\nmanagedNamespaceSelector:\n  matchLabels: {{a: b}}\nmcsLabel: kubernetes""")
    assert found.policy.scheduler_names == ("slurm-bridge-scheduler",)
    assert found.policy.mcs_label == "kubernetes"
    assert "no effect" in found.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{URL}partion: a", "line 2: unknown key 'partion' (did you mean partition?)"),
        (f"{URL}taintEffect: NoExec", "line 2: `taintEffect` is 'NoExec': write one of"),
        (f"{URL}gres: {{fpga: fpga}}", "'fpga' is not an extended resource; write DOMAIN/NAME"),
        (f"{URL}gres: {{a.io/b: 'x Weight=1'}}", "for a.io/b, write NAME, NAME:TYPE or none"),
        (f"{URL}gres: [a]", "write a mapping"),
        (f"{URL}fastPath: maybe", "`fastPath` is 'maybe': write true or false"),
        (f"{URL}slurmConnections: 0", "`slurmConnections` is '0': it should be greater"),
        (f"{URL}schedulerName: [ok, Not OK]", "`schedulerName` is 'Not OK': write up to 63"),
        (f"{URL}mcsLabel: [a]", "`mcsLabel` is not valid: write one value"),
        (f"{URL}defaultMemory: 512", "`defaultMemory` is '512': write a Kubernetes quantity"),
        (f"{URL}listenAddress: x:99999", "write HOST:PORT"),
        (f"{URL}partition: a\nallowedPartitions: b", "add that to `allowedPartitions`"),
        (f"{URL}slurmCaFile: ca.pem", "must begin with https://"),
        (URL * 2, "line 2: `slurmRestApi` is set a second time"),
        ("slurmRestApi: slurm:6820", "write http://HOST:PORT"),
        ("slurmRestApi: http://me:secret@slurm", "is not valid: leave out the user"),
        ("", "`slurmRestApi` is not set"),
        (f"{URL}tenants: {{a: {{acount: x}}}}", "a has the unknown key 'acount' (did you mean acc"),
        (f"{URL}tenants: {{a: {{user: [x, y]}}}}", "at a.user, write a mapping, such as {default"),
        (f"{URL}tenants: {{a: {{user: '*'}}}}", "a default cannot have `*`"),
        (f"{URL}tenants: {{a_b: }}", "'a_b' is not a namespace"),
        (f"{URL}tenants: {{a: {{priority: {{default: 5, max: 4}}}}}}", "`max` is below `default`"),
        (f"{URL}tenants:\n  a: {{user: x}}\n  a: {{user: y}}", "line 4: `a` is set a second time"),
        (f"{URL}managedNamespaceSelector: {{a: b}}", "write a label selector"),
        (
            f"{URL}managedNamespaceSelector: {{matchLabels: {{a: b c}}}}",
            "cannot be a label's value",
        ),
        (f"{URL}webhookAddress: 9443\nmanagedNamespaces: kube-system", "take kube-system out of"),
        (f"{URL}webhookUrl: http://a", "write https://"),
        ("- a", "must hold `key: value` lines"),
        (f"{URL}\tpartition: a", "line 2: this is not YAML"),
        (b"partition: \xe9", "line 1: this is not UTF-8"),
        pytest.param("a: " + "[" * 9999, "is not YAML", id="deep"),
        pytest.param("#" * 270000, "is over 256 KiB", id="large"),
    ],
)
def test_errors_name_the_key_and_the_fix(load, content, message):
    with pytest.raises(ConfigError) as error:
        load(content)
    assert message in str(error.value)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(KEYS)), st.text() | st.text("[]{}:,&*!|'\"-? \na1"))
def test_any_value_loads_or_is_a_config_error(load, key, value):
    with contextlib.suppress(ConfigError):
        assert isinstance(load(f"{URL * (key != 'slurmRestApi')}{key}: {value}"), Settings)


def test_the_environment_wins_and_is_named_in_errors(load, monkeypatch):
    monkeypatch.setenv("SLURM_BRIDGE_SCHEDULER_NAME", "a, b")
    assert load(f"{URL}schedulerName: c").policy.scheduler_names == ("a", "b")
    monkeypatch.setenv("SLURM_BRIDGE_FAST_PATH", "2")
    with pytest.raises(ConfigError, match="SLURM_BRIDGE_FAST_PATH is '2'"):
        load(URL)


def test_a_misspelt_variable_draws_a_warning(monkeypatch):
    for name in ("FASTPATH", "PORT", "SERVICE_HOST", "PORT_8080_TCP_ADDR", "PARTITION"):
        monkeypatch.setenv(f"SLURM_BRIDGE_{name}", "x")
    assert misspelt_variables() == [
        "SLURM_BRIDGE_FASTPATH has no effect (did you mean SLURM_BRIDGE_FAST_PATH?)"
    ]


def test_checked_settings_load_as_themselves(load):
    assert load(dump_settings(load(PLAIN))).model_dump() == load(PLAIN).model_dump()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("key", "unknown key 'partion'"), ("token", "No token for Slurm"),
        ("no kubeconfig", "No kubeconfig at"), ("bad kubeconfig", "it is malformed"),
        ("ca", "holds no PEM certificate"), ("port", "Address already in use"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_the_command_fails_with_one_plain_line(tmp_path, fault, message):
    config, kubeconfig = tmp_path / "c.yaml", tmp_path / "kubeconfig"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        extra = {"key": "partion: a", "ca": f"slurmCaFile: {config}"}.get(fault, "")
        config.write_text(f"slurmRestApi: https://{address}\nlistenAddress: {address}\n{extra}")
        if fault != "no kubeconfig":
            close = "" if fault == "bad kubeconfig" else "]"
            kubeconfig.write_text(f"""
                current-context: a
                clusters: [{{name: a, cluster: {{server: "http://{address}"}}}}]
                contexts: [{{name: a, context: {{cluster: a, user: a}}}}]
                users: [{{name: a, user: {{token: secret}}}}{close}
            """)
        env = {
            **os.environ,
            "KUBECONFIG": str(kubeconfig),
            "SLURM_JWT": "" if fault == "token" else "a.b.c",
        }
        command = [sys.executable, "-m", "bridge", "run", "--config", config]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert message in line
    assert "secret" not in line

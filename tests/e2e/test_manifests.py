"""The chart, the plain manifests and the scripts, by their own tools. No cluster is needed."""

import shutil
import subprocess

import pytest
import yaml

from tests.e2e.harness.kube import MANIFESTS, SYSTEM
from tests.e2e.harness.tools import ROOT, run, with_tools

pytestmark = pytest.mark.usefixtures("can_host")

TEMPLATE = ("helm", "template", "slurm-bridge", MANIFESTS / "chart", f"--namespace={SYSTEM}")
URL = "--set=config.slurmRestApi=http://slurm.example.org:6820"
ALL = ("--set=webhook.enabled=true", "--set=monitoring.enabled=true")


def objects(text):
    return {(e["kind"], e["metadata"]["name"]): e for e in yaml.safe_load_all(text) if e}


@pytest.mark.parametrize("options", [(), ALL], ids=["plain", "components"])
def test_kustomize_and_the_chart_agree(tmp_path, options):
    copy = shutil.copytree(MANIFESTS, tmp_path / "manifests")
    if options:
        file = copy / "kustomization.yaml"
        file.write_text(
            file.read_text().replace("[] # webhook, monitoring", "[webhook, monitoring]")
        )

    ours, theirs = (
        objects(run("kubectl", "kustomize", copy)),
        objects(run(*TEMPLATE, URL, *options)),
    )

    del ours["Namespace", SYSTEM]
    # Each rolls the pods on a change of the config in its own way.
    templates = [each["Deployment", "slurm-bridge"]["spec"]["template"] for each in (ours, theirs)]
    hashed = templates[0]["spec"]["volumes"][0]["configMap"]
    configs = ours.pop(("ConfigMap", hashed["name"])), theirs.pop(("ConfigMap", "slurm-bridge"))
    assert hashed["name"] != "slurm-bridge"
    hashed["name"] = "slurm-bridge"
    del templates[1]["metadata"]["annotations"]
    first, second = (yaml.safe_load(each["data"]["config.yaml"]) for each in configs)
    assert first == second
    assert ours == theirs, "run scripts/render"


def test_the_roles_have_no_wildcard_and_read_no_secret_but_the_webhooks():
    found = objects(run(*TEMPLATE, URL, *ALL)).values()
    rules = [rule for each in found for rule in each.get("rules", ())]

    assert "*" not in str(rules)
    assert [r["resourceNames"] for r in rules if "secrets" in r["resources"]] == [
        ["slurm-bridge-webhook"]
    ]


def test_a_supplied_certificate_and_ca_are_wired_in():
    options = ("--set=webhook.tlsSecret=mine", "--set=slurm.caSecret=authority")
    found = objects(run(*TEMPLATE, URL, ALL[0], *options))

    assert ("Secret", "slurm-bridge-webhook") not in found
    (rule,) = found["Role", "slurm-bridge-webhook"]["rules"]
    assert (rule["resourceNames"], rule["verbs"]) == (["mine"], ["get"])
    spec = found["Deployment", "slurm-bridge"]["spec"]["template"]["spec"]
    assert {"name": "SLURM_BRIDGE_WEBHOOK_SECRET", "value": "mine"} in spec["containers"][0]["env"]
    folder = spec["containers"][0]["volumeMounts"][-1]["mountPath"]
    assert (
        f"slurmCaFile: {folder}/ca.crt" in found["ConfigMap", "slurm-bridge"]["data"]["config.yaml"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "Set config.slurmRestApi"),
        ((URL, "--set=webhok.enabled=true"), "webhok"),
        ((URL, "--set=config.listenAddress=:1"), "Take out config.listenAddress"),
    ],
)
def test_bad_values_are_named(options, message):
    done = subprocess.run([*TEMPLATE, *options], env=with_tools(), capture_output=True, timeout=60)
    assert done.returncode
    assert message in done.stderr.decode()


def test_the_chart_and_the_scripts_pass_their_linters():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", MANIFESTS / "chart", URL, *ALL)
    scripts = [
        *ROOT.glob("scripts/*"),
        *ROOT.glob("lab/*.sh"),
        *ROOT.glob("examples/*/*.sh"),
        *ROOT.glob("tests/e2e/*/*.sh"),
    ]
    assert run("shellcheck", "--external-sources", ROOT / ".ci/run", *scripts, cwd=ROOT) == ""

"""The chart, the plain manifests and the scripts, by their own tools. No cluster is needed."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from bridge.config_file import load_settings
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
        *ROOT.glob("bridge/batch/pod/*.sh"),
        *ROOT.glob("examples/*/*.sh"),
        *ROOT.glob("tests/e2e/*/*.sh"),
    ]
    assert run("shellcheck", "--external-sources", ROOT / ".ci/run", *scripts, cwd=ROOT) == ""


EAST = {"name": "East", "slurmRestApi": "https://east:6820"}
WEST = {"name": "west", "slurmRestApi": "http://west:6820", "partition": "gpu"}


def render(clusters, config=None, **values):
    values["config"] = {"clusters": clusters, **(config or {})}
    options = {"env": with_tools(), "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run([*TEMPLATE, "--values=-"], input=yaml.safe_dump(values), **options)


def credentials(done, directory):
    """For each cluster of the rendered config, the Secret and key of its token and of its CA."""
    assert done.returncode == 0, done.stderr
    found = objects(done.stdout)
    spec = found["Deployment", "slurm-bridge"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert [*mounts] == [each["name"] for each in spec["volumes"]] == ["config", "clusters", "tmp"]
    assert "SLURM_JWT" not in done.stdout
    secrets = [each["secret"] for each in spec["volumes"][1]["projected"]["sources"]]
    assert all(each["optional"] for each in secrets)
    files = {None: None} | {
        Path(mounts["clusters"], item["path"]): f"{secret['name']}/{item['key']}"
        for secret in secrets
        for item in secret["items"]
    }
    config = directory / "config.yaml"
    config.write_text(found["ConfigMap", "slurm-bridge"]["data"]["config.yaml"])
    return [
        (name, each.partition, files[each.token_file], files[each.slurm_ca_file])
        for name, each in load_settings(config).by_cluster.items()
    ]


@pytest.mark.parametrize("webhook", [False, True])
def test_each_cluster_has_a_token_of_its_own(tmp_path, webhook):
    assert credentials(render([WEST, EAST], webhook={"enabled": webhook}), tmp_path) == [
        ("west", "gpu", "slurm-bridge-token-west/auth-token", None),
        ("east", None, "slurm-bridge-token-east/auth-token", None),
    ]


def test_a_cluster_can_name_its_secrets_and_only_https_gets_the_shared_ca(tmp_path):
    more = [{"name": name, "slurmRestApi": f"https://{name}"} for name in ("007", "a_b")]
    own = {
        "007": {"caSecret": ""},
        "A_b": {"tokenSecret": "123", "tokenKey": "jwt", "caSecret": "own"},
    }
    slurm = {"tokenSecret": "t", "tokenKey": "k", "caSecret": "shared", "clusters": own}

    assert credentials(render([EAST, WEST, *more], slurm=slurm), tmp_path) == [
        ("east", None, "t-east/k", "shared/ca.crt"),
        ("west", "gpu", "t-west/k", None),
        ("007", None, "t-007/k", None),
        ("a_b", None, "123/jwt", "own/ca.crt"),
    ]


@pytest.mark.parametrize(
    ("clusters", "config", "secrets", "message"),
    [
        ([], {}, {}, "or list several clusters in config.clusters"),
        ({"east": EAST}, {}, {}, "array"),
        (["east"], {}, {}, "object"),
        ([EAST | {"name": 1}], {}, {}, "string"),
        ([EAST, {}], {}, {}, "Set config.clusters[1].name"),
        ([{"name": "east"}], {}, {}, "Set config.clusters[0].slurmRestApi"),
        ([EAST | {"name": "../a"}], {}, {}, "For config.clusters[0].name, write up to 63"),
        ([EAST, WEST | {"name": "east"}], {}, {}, "Two of config.clusters have the name east"),
        ([EAST | {"name": "a_b"}], {}, {}, "Set slurm.clusters.a_b.tokenSecret"),
        ([EAST | {"token_file": "/a"}], {}, {}, "Take out config.clusters[0].token_file"),
        ([EAST], {"tokenFile": "/a"}, {}, "Take out config.tokenFile"),
        ([EAST], {"slurmRestApi": "http://a"}, {}, "take out config.slurmRestApi"),
        ([EAST], {}, {"eats": {}}, "slurm.clusters.eats is not in config.clusters"),
        ([EAST], {}, {"east": {}, "EAST": {}}, "slurm.clusters lists east twice"),
        ([EAST], {}, {"east": {"tokenSecrte": "a"}}, "tokenSecrte"),
        ([WEST], {}, {"west": {"caSecret": "a"}}, "slurmRestApi must begin with https://"),
    ],
)
def test_bad_clusters_are_named(clusters, config, secrets, message):
    done = render(clusters, config, slurm={"clusters": secrets})
    assert done.returncode
    assert message in done.stderr


SOCKET = "local:///run/flux/local"
NORTH = {"name": "north", "fluxUri": SOCKET}


def sockets(done, directory):
    """The pod's spec, and for each Flux of the rendered config its socket's path on the host."""
    assert done.returncode == 0, done.stderr
    found = objects(done.stdout)
    spec = found["Deployment", "slurm-bridge"]["spec"]["template"]["spec"]
    mounts = spec["containers"][0]["volumeMounts"]
    assert [each["name"] for each in mounts] == [each["name"] for each in spec["volumes"]]
    on_host = {
        Path(mount["mountPath"]): volume["hostPath"]["path"]
        for mount, volume in zip(mounts, spec["volumes"], strict=True)
        if "hostPath" in volume and mount["readOnly"]
    }
    config = directory / "config.yaml"
    config.write_text(found["ConfigMap", "slurm-bridge"]["data"]["config.yaml"])
    uris = (each.flux_uri for each in load_settings(config).by_cluster.values())
    paths = (Path(uri.removeprefix("local://")) for uri in uris if uri)
    return spec, [f"{on_host[path.parent]}/{path.name}" for path in paths]


@pytest.mark.parametrize("webhook", [False, True])
@pytest.mark.parametrize(("clusters", "config"), [([], {"fluxUri": SOCKET}), ([NORTH], {})])
def test_flux_gets_its_socket_and_no_token(tmp_path, clusters, config, webhook):
    done = render(clusters, config, webhook={"enabled": webhook})

    spec, paths = sockets(done, tmp_path)

    assert paths == ["/run/flux/local"]
    assert [each["name"] for each in spec["volumes"]] == ["config", "tmp", "flux-0"]
    assert spec["containers"][0].get("env", "absent")
    assert "SLURM_JWT" not in done.stdout
    assert "tokenFile" not in done.stdout
    assert "runAsUser" not in spec["securityContext"]


def test_flux_and_slurm_stand_in_one_list(tmp_path):
    south = {"name": "a_b", "fluxUri": " LOCAL:///run/flux/other"}
    far = {"name": "far", "fluxUri": "local:///srv/a b/local"}

    spec, paths = sockets(render([NORTH, WEST, south, far]), tmp_path)

    assert paths == ["/run/flux/local", "/run/flux/other", "/srv/a b/local"]
    _, tokens, _, *directories = spec["volumes"]
    assert len(directories) == 2
    [token] = tokens["projected"]["sources"]
    assert token["secret"]["name"] == "slurm-bridge-token-west"


@pytest.mark.parametrize("user", [0, 990, 1_500_000_000])
def test_the_bridge_can_run_as_the_owner_of_flux(tmp_path, user):
    spec, _ = sockets(render([NORTH], flux={"runAsUser": user}), tmp_path)

    context = spec["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"]) == (user, user != 0)
    assert context["runAsGroup"]


@pytest.mark.parametrize(
    ("clusters", "config", "values", "message"),
    [
        ([], {"fluxUri": "ssh://host/run/flux/local"}, {}, "For config.fluxUri, write local://"),
        ([], {"fluxUri": "local://run/flux/local"}, {}, "For config.fluxUri, write local://"),
        ([], {"fluxUri": "local:///run/flux/"}, {}, "For config.fluxUri, write local://"),
        ([], {"fluxUri": "local:///run/flux/../local"}, {}, "mount all of the host's /run."),
        ([], {"fluxUri": f"local:///a/{'b' * 100}"}, {}, "at most 102 bytes"),
        ([], {"fluxUri": 1}, {}, "string"),
        ([], {"fluxUri": SOCKET, "slurmRestApi": "http://a"}, {}, "For both, list them"),
        ([], {"fluxUri": SOCKET}, {"slurm": {"caSecret": "a"}}, "Take out slurm.caSecret"),
        ([WEST], {"fluxUri": SOCKET}, {}, "take out config.fluxUri"),
        ([WEST, NORTH | {"fluxUri": "/a/b"}], {}, {}, "For config.clusters[1].fluxUri, write"),
        ([WEST | NORTH], {}, {}, "config.clusters[0] has both slurmRestApi and fluxUri"),
        ([NORTH], {}, {"slurm": {"clusters": {"north": {}}}}, "Take out slurm.clusters.north"),
        ([NORTH], {}, {"flux": {"runAsUser": "flux"}}, "integer"),
        ([WEST], {}, {"flux": {"runAsUser": 0}}, "flux.runAsUser is set, but config has no"),
    ],
)
def test_bad_values_for_flux_are_named(clusters, config, values, message):
    done = render(clusters, config, **values)
    assert done.returncode
    assert message in done.stderr

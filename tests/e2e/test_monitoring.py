"""The alerts and the dashboard, against a real Prometheus that scrapes a real bridge."""

import json
import re
import subprocess
import time

import httpx
import pytest
import yaml

from tests.e2e.harness.kube import MANIFESTS
from tests.e2e.harness.tools import run, with_tools
from tests.e2e.harness.waiting import until

FILES = MANIFESTS / "chart/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]
DAY = 86400

# By alert: series that make it fire after 26 hours, and that keep it quiet. A step is a minute.
CASES = {
    "NoLeader": ({"leader": "0"}, {"leader": "1"}),
    "SlurmUnavailable": ({"leader": "1", "slurm_up": "0"}, {"leader": "0", "slurm_up": "0"}),
    "TokenRejected": ({"slurm_token_rejected": "1"}, {"slurm_token_rejected": "0"}),
    "TokenExpiring": (
        {"slurm_token_expiry_timestamp_seconds": f"{5 * DAY}"},
        {"slurm_token_expiry_timestamp_seconds": "900+60"},  # short, but renewed
    ),
    "Brake": ({"brake": "1"}, {"brake": "0"}),
    "SlurmErrors": tuple(
        {'slurm_requests_total,outcome="failed"': bad, 'slurm_requests_total,outcome="ok"': "0+60"}
        for bad in ("0+20", "0+1")
    ),
    "SlurmSlow": tuple(
        {
            f'slurm_request_seconds_bucket,le="{bound}"': rate
            for bound, rate in (("1", quick), ("10", "0+60"), ("+Inf", "0+60"))
        }
        for quick in ("0+6", "0+59")
    ),
    "ReconcileErrors": ({"reconcile_errors_total": "0+6"}, {"reconcile_errors_total": "9"}),
    "OverCap": ({"groups_over_cap": "3"}, {"groups_over_cap": "0"}),
    "CertificateExpiring": (
        {"webhook_certificate_expiry_timestamp_seconds": f"{5 * DAY}"},
        {"webhook_certificate_expiry_timestamp_seconds": "0"},  # there is no webhook
    ),
}


def series(key, values):
    metric, comma, labels = key.partition(",")
    return {
        "series": f'slurm_bridge_{metric}{{job="slurm-bridge"{comma}{labels}}}',
        "values": f"{values if '+' in values else f'{values}+0'}x1600",
    }


def test_each_alert_fires_on_its_fault_and_only_then(can_host, tmp_path):
    assert [f"SlurmBridge{name}" for name in CASES] == [rule["alert"] for rule in RULES]
    tests = [
        {
            "interval": "1m",
            "input_series": [series(*each) for each in inputs.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="SlurmBridge{name}",alertstate="firing"}})',
                    "eval_time": "26h",
                    "exp_samples": [{"labels": "{}", "value": 1}] * fires,
                }
            ],
        }
        for name, pair in CASES.items()
        for fires, inputs in zip((1, 0), pair, strict=True)
    ]
    suite = {
        "rule_files": [str(FILES / "alerts.yaml")],
        "evaluation_interval": "4m",
        "tests": tests,
    }
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))

    assert "SUCCESS" in run("promtool", "check", "rules", FILES / "alerts.yaml")
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "suite.yaml")


def of_two_clusters(east, west):
    """The series that a bridge with named clusters has, in place of those of one."""
    found = [series("leader", "1")]
    for name, inputs in (("east", east), ("west", west)):
        own = (each for each in inputs.items() if each[0] != "leader")
        found += [series(f'{key},slurm_cluster="{name}"', values) for key, values in own]
    if "slurm_up" in east:
        found.append(series("slurm_up", min(east["slurm_up"], west["slurm_up"])))
    return found


def check(directory, tests):
    rules = [str(FILES / "alerts.yaml")]
    tests = [{"interval": "1m", **each} for each in tests]
    suite = {"rule_files": rules, "evaluation_interval": "10m", "tests": tests}
    (directory / "suite.yaml").write_text(json.dumps(suite))
    assert "SUCCESS" in run("promtool", "test", "rules", directory / "suite.yaml")


def gives(expression, *samples):
    expected = [{"labels": labels, "value": value} for labels, value in samples]
    return {"expr": expression, "eval_time": "26h", "exp_samples": expected}


def test_an_alert_about_slurm_names_the_one_cluster_that_has_the_fault(can_host, tmp_path):
    cases = CASES | {"SlurmUnavailable": ({"leader": "1", "slurm_up": "0"}, {"slurm_up": "1"})}
    tests = []
    for rule, (name, (bad, good)) in zip(RULES, cases.items(), strict=True):
        if name in ("NoLeader", "ReconcileErrors", "CertificateExpiring"):
            continue
        summary = rule["annotations"]["summary"].rpartition("}} ")[2]
        job = {} if "sum by" in rule["expr"] else {"job": "slurm-bridge"}
        unnamed = {"exp_labels": rule["labels"] | job, "exp_annotations": {"summary": summary}}
        west = {
            "exp_labels": rule["labels"] | job | {"slurm_cluster": "west"},
            "exp_annotations": {"summary": f"Cluster west: {summary}"},
        }
        for inputs, alerts in (
            (of_two_clusters(good, bad), [west]),
            (of_two_clusters(good, good), []),
            ([series(*each) for each in bad.items()], [unnamed]),
        ):
            expected = {"alertname": rule["alert"], "eval_time": "26h", "exp_alerts": alerts}
            tests.append({"input_series": inputs, "alert_rule_test": [expected]})

    check(tmp_path, tests)


def test_the_released_alert_and_the_dashboard_see_one_cluster_down(can_host, tmp_path):
    released = 'slurm_bridge_leader{job="slurm-bridge"} == 1 and slurm_bridge_slurm_up == 0'
    [panel] = next(each["targets"] for each in PANELS if each["title"] == "Slurm answers")
    answers = panel["expr"].replace("$job", "slurm-bridge")
    inputs = of_two_clusters({"slurm_up": "1"}, {"slurm_up": "0"})
    queries = [
        gives(f"count({released})", ("{}", 1)),
        gives(answers, ('{slurm_cluster="east"}', 1), ('{slurm_cluster="west"}', 0)),
    ]
    one = {
        "input_series": [series("slurm_up", "1")],
        "promql_expr_test": [gives(answers, ("{}", 1))],
    }

    check(tmp_path, [{"input_series": inputs, "promql_expr_test": queries}, one])


@pytest.fixture
def query(lab, bridge, tmp_path):
    bridge.env["SLURM_JWT"] = lab.slurm.token("slurm", "600")
    del bridge.env["SLURM_JWT_FILE"]
    bridge.start()
    target = {"job_name": "slurm-bridge", "static_configs": [{"targets": [bridge.address]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [target]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = [
        "prometheus", "--web.listen-address=127.0.0.1:9090", "--log.level=error",
        "--config.file=prometheus.yml", "--storage.tsdb.path=data",
    ]  # fmt: skip
    process = subprocess.Popen(command, cwd=tmp_path, env=with_tools())

    def ask(expression):
        expression = expression.replace("$job", "slurm-bridge").replace("$__rate_interval", "5m")
        try:
            reply = httpx.get("http://127.0.0.1:9090/api/v1/query", params={"query": expression})
        except httpx.ConnectError:
            return []
        assert reply.status_code in (200, 503), reply.text
        return reply.json()["data"]["result"] if reply.is_success else []

    yield ask
    process.kill()
    process.wait(20)


def test_each_query_of_the_dashboard_and_the_alerts_finds_our_metrics(query, bridge, pods):
    until(lambda: query("slurm_bridge_leader"))
    pods.create().running()

    for target in (target for panel in PANELS for target in panel["targets"]):
        found = until(lambda: query(target["expr"]))  # noqa: B023
        legend = {*re.findall(r"{{(\w+)}}", target["legendFormat"])}
        assert found[0]["metric"].keys() >= legend - {"slurm_cluster"}
    for name in set(re.findall(r"slurm_bridge_\w+", str([rule["expr"] for rule in RULES]))):
        assert query(name), name
    left = bridge.metric("slurm_token_expiry_timestamp_seconds") - time.time()
    assert 0 < left < 600
    assert bridge.metric("time_to_bind_seconds_count") == 1

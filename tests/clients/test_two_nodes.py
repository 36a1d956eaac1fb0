"""The lab's second node, its DNS and its Services."""

import json

from lab.python_images import IMAGES

SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200, "from " + self.connection.getsockname()[0])
        self.end_headers()
http.server.HTTPServer(("", 80), Handler).serve_forever()
"""
CLIENT = """
import sys, time, urllib.request
deadline = time.monotonic() + 60
while True:
    try:
        sys.exit(print(urllib.request.urlopen("http://" + sys.argv[1], timeout=5).reason))
    except OSError:
        assert time.monotonic() < deadline
        time.sleep(0.2)
"""


def test_each_node_runs_batch_jobs(lab):
    output = lab.slurm.run("srun", "--nodes=2", "--chdir=/tmp", "printenv", "SLURMD_NODENAME")

    assert sorted(output.split()) == ["h1", "h2"]


def test_a_pod_reaches_one_on_the_other_node_by_the_name_of_its_service(site):
    site.load("python")
    for node in ("h1", "h2"):
        options = (f"--image={IMAGES['python'].reference}", "--port=80")
        pinned = f"--overrides={json.dumps({'spec': {'nodeName': node}})}"
        site.here("run", f"on-{node}", *options, pinned, "--", "python3", "-c", SERVER)
        site.here("expose", "pod", f"on-{node}")
    site.here("wait", "--for=condition=Ready", "--timeout=120s", "pods", "--all")
    first, second = (pod["status"]["podIP"] for pod in site.pods())

    assert site.here("exec", "on-h1", "--", "python3", "-c", CLIENT, "on-h2") == f"from {second}\n"
    assert site.here("exec", "on-h2", "--", "python3", "-c", CLIENT, "on-h1") == f"from {first}\n"


def test_the_lab_has_no_route_to_the_outside(lab):
    routes = lab.slurm.run("ip", "route").splitlines()

    assert {route.split(".")[0] for route in routes} == {"10"}

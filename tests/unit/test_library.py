import subprocess
import sys

SCRIPT = """
import sys
import bridge.app
print(sum(".client.models." in name or ".client.api." in name for name in sys.modules))
from kubernetes_asyncio import client, watch
print(client.CoreV1Api.__name__, client.V1Pod(kind="Pod").kind, watch.Watch.__name__)
"""


def test_the_generated_modules_load_only_for_a_program_that_asks_for_them():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120
    )

    assert done.stdout.splitlines() == ["0", "CoreV1Api Pod Watch"], done.stderr

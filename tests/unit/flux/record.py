"""Records the transcripts again, on a Flux instance of its own. Arguments go to pytest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

if __name__ == "__main__":
    if not shutil.which("flux"):
        sys.exit("Recording needs flux-core's `flux` on the PATH.")
    start = ("flux", "start", "--test-size=3", "--test-hosts=n[1-3]")
    tests = (sys.executable, "-m", "pytest", "-q", HERE / "test_replay.py", *sys.argv[1:])
    command = (*start, f"--config-path={HERE / 'instance.toml'}", "env", "RECORD_FLUX=1", *tests)
    environment = {name: value for name, value in os.environ.items() if name != "FLUX_URI"}
    sys.exit(subprocess.run(command, env=environment).returncode)

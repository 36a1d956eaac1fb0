"""helm, promtool and the rest, and the image that the Dockerfile builds."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from lab import install

ROOT = Path(__file__).parents[3]
IMAGE = "localhost/slurm-bridge:0.1.0"


def with_tools(env=os.environ):
    programs = [f"{part.path}/bin" for part in (install.TOOLS, install.KUBERNETES)]
    programs.append(f"{install.PROMETHEUS.path}/usr/bin")
    return {**env, "PATH": os.pathsep.join((env["PATH"], *programs))}


def run(*command, env=os.environ, **options):
    args = [str(word) for word in command]
    options = {"capture_output": True, "text": True, "timeout": 400, **options}
    done = subprocess.run(args, env=with_tools(env), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_image(work):
    """Build the image on a local base. The wheels are fetched first, so it needs no network."""
    wheels, archive = work / "wheels", work / "image.tar"
    run(
        sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheels,
        "--python-version=3.11", "--only-binary=:all:", "--constraint", ROOT / "requirements.txt",
        "hatchling", *dependencies(),
    )  # fmt: skip
    (work / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (work / "registries.conf").touch()
    script = f"""
        b() {{ buildah --root {work}/store --runroot {work}/run --storage-driver vfs "$@"; }}
        policy="--signature-policy {work}/policy.json"
        base=$(b from $policy scratch)
        b copy --quiet $base {install.PYTHON.path} /
        b config --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels --env PATH=/usr/bin:/bin $base
        b commit $policy --quiet --rm $base localhost/python
        b build $policy --isolation chroot --pull=never --build-arg BASE=localhost/python \
            --volume {wheels}:/wheels:ro --tag {IMAGE} {ROOT}
        b push $policy --quiet {IMAGE} docker-archive:{archive}:{IMAGE}
    """
    private = ("unshare", "--net", "--mount", "--propagation", "private")
    env = {"PATH": os.environ["PATH"], "HOME": str(work), "TMPDIR": str(work)}
    env["CONTAINERS_REGISTRIES_CONF"] = str(work / "registries.conf")
    run(*private, "sh", "-ec", f"mount -t tmpfs tmpfs /var/lib; {script}", env=env)
    shutil.rmtree(work / "store")
    return archive


def dependencies():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

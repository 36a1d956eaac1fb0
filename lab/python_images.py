"""Images for real clients. Each has a layer from Debian, with Python, and a layer from PyPI."""

import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lab import image
from lab.install import TIME_LIMIT, Component, mmdebstrap
from lab.shell import run

_PYTHON_VERSION = "3.11"  # bookworm's
_SITE_PACKAGES = f"usr/local/lib/python{_PYTHON_VERSION}/dist-packages"
_LAYER = "layer.tar"
_SOURCE_ONLY = ("pyspark==", "gpustat==")


def _build_debian(component: Component, target: Path) -> None:
    target.mkdir()
    options = (
        "--variant=apt",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        # The image names no server, whatever the host's settings are.
        '--customize-hook=cd "$1/etc" && : >apt/sources.list && rm -f resolv.conf',
    )
    mmdebstrap("bookworm", target / _LAYER, component.packages, *options)


def _build_pypi(component: Component, target: Path) -> None:
    root, wheels = target / "root", target / "wheels"
    wheels.mkdir(parents=True)
    pip = (sys.executable, "-m", "pip", "--no-cache-dir")
    for package in component.packages:
        # pip takes only wheels when it installs for another Python than its own.
        if package.startswith(_SOURCE_ONLY):
            run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, package], timeout=TIME_LIMIT)
    options = (
        f"--python-version={_PYTHON_VERSION}", "--only-binary=:all:", "--no-compile",
        f"--find-links={wheels}", f"--target={root / _SITE_PACKAGES}",
    )  # fmt: skip
    run([*pip, "install", *options, *component.packages], timeout=TIME_LIMIT)
    for program in (root / _SITE_PACKAGES / "bin").rename(root / "usr/local/bin").iterdir():
        if program.is_file():  # pip has written its own interpreter in the first line
            program.write_bytes(
                re.sub(rb"^#!.*python.*", b"#!/usr/bin/python3", program.read_bytes())
            )
    run(["tar", "--create", "--file", target / _LAYER, "-C", root, "usr"], timeout=TIME_LIMIT)
    shutil.rmtree(root)
    shutil.rmtree(wheels)


@dataclass(frozen=True)
class PythonImage:
    name: str
    pypi: tuple[str, ...] = ()
    debian: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    entrypoint: str | None = None  # a bash script beside this file
    files: Mapping[str, str | image.Link] = field(default_factory=dict)  # a last, small layer

    @property
    def reference(self) -> str:
        return f"localhost/{self.name}:lab"

    @property
    def layers(self) -> list[Component]:
        debian = ("python3", *self.debian)
        summary = f"{', '.join(debian)}, for images: a Debian bookworm root"
        layers = [Component("image-debian", summary, debian, _build_debian, gigabytes=0.3)]
        if self.pypi:
            summary = f"{', '.join(self.pypi)}, for an image: with pip"
            layers.append(
                Component(f"image-{self.name}", summary, self.pypi, _build_pypi, gigabytes=0.4)
            )
        return layers

    def write(self, target: Path) -> None:
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "PYTHONUNBUFFERED": "1", **self.env}
        process = {"Env": [f"{name}={value}" for name, value in env.items()], "Cmd": ["python3"]}
        if self.entrypoint:
            script = Path(__file__).with_name(self.entrypoint).read_text()
            process["Entrypoint"] = ["bash", "-c", script, self.entrypoint]
        layers = [each.path / _LAYER for each in self.layers]
        with tempfile.TemporaryDirectory() as directory:
            if self.files:
                layers.append(Path(directory, _LAYER))
                image.write_layer(self.files, layers[-1])
            image.write(self.reference, layers, process, target)


# A pod of SkyPilot's downloads whatever it does not find of these programs, uv and a virtualenv.
_SKYPILOT = PythonImage(
    "skypilot",
    (
        "skypilot[kubernetes,remote]==0.14.1", "ray[default]==2.9.3", "setuptools==69.5.1",
        "uv==0.13.15", "gpustat==1.1.1",
    ),
    debian=(
        "curl", "gcc", "netcat-openbsd", "openssh-server", "patch", "pciutils", "procps", "rsync",
        "wget", "git", "kubernetes-client", "socat",  # the last three are for the `sky` command
    ),
    env={
        "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "UV_OFFLINE": "1",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # to pip, 0 means no isolation
    },
    files={
        "root/.local/bin/uv": image.Link("/usr/local/bin/uv"),
        # The rest makes /usr/local that virtualenv.
        "root/skypilot-runtime": image.Link("/usr/local"),
        "usr/local/pyvenv.cfg": "home = /usr/bin\n",
        "usr/local/bin/activate": "",
        "usr/local/bin/python": image.Link("/usr/bin/python3"),
        f"usr/local/lib/python{_PYTHON_VERSION}/site-packages": image.Link("dist-packages"),
    },
)  # fmt: skip

IMAGES = {
    each.name: each
    for each in (
        PythonImage("python"),
        PythonImage("torch", ("torch==2.13.0",)),
        PythonImage("mpi", debian=("mpich", "openmpi-bin", "python3-mpi4py")),
        PythonImage(
            "dask", ("dask-kubernetes==2026.3.0", "dask==2026.8.0", "distributed==2026.8.0")
        ),
        PythonImage(
            "jupyterhub",
            ("jupyterhub==6.1.1", "jupyterhub-kubespawner==7.1.0", "jupyter-server==2.21.1"),
            debian=("node-configurable-http-proxy",),
        ),
        PythonImage(
            "spark",
            ("pyspark==4.3.0",),
            debian=("openjdk-17-jre-headless", "procps"),
            env={"SPARK_HOME": f"/{_SITE_PACKAGES}/pyspark"},
            entrypoint="spark-entrypoint.sh",
        ),
        _SKYPILOT,
    )
}

"""Archives of container images, since the lab pulls nothing. One is made from static busybox."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lab.shell import run

# The name that `image: busybox:stable` resolves to.
NAME = "docker.io/library/busybox:stable"


class Link(NamedTuple):
    target: str


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))


def _link(archive: tarfile.TarFile, name: str, target: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    archive.addfile(entry)


def _layer(busybox: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
            directory = tarfile.TarInfo(name)
            directory.type, directory.mode = tarfile.DIRTYPE, mode
            archive.addfile(directory)
        _add(archive, "bin/busybox", busybox.read_bytes())
        for applet in sorted(set(run([busybox, "--list"]).split()) - {"busybox"}):
            _link(archive, f"bin/{applet}", "busybox")
    return buffer.getvalue()


def write_layer(files: Mapping[str, str | Link], target: Path) -> None:
    with tarfile.open(target, "w") as archive:
        for name, content in files.items():
            if isinstance(content, Link):
                _link(archive, name, content.target)
            else:
                _add(archive, name, content.encode())


def write(name: str, layers: Sequence[Path], process: Mapping[str, object], target: Path) -> None:
    """Write an archive for `ctr images import`. `process` has the image's Env, Cmd and the like."""
    digests = []
    with tarfile.open(target, "w") as archive:
        for layer in layers:
            with layer.open("rb") as content:
                digests.append(hashlib.file_digest(content, "sha256").hexdigest())
            archive.add(layer, digests[-1])
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine()),
            "os": "linux",
            "config": process,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{each}" for each in digests]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": digests}]
        _add(archive, "config.json", json.dumps(config).encode())
        _add(archive, "manifest.json", json.dumps(manifest).encode())


def write_busybox(busybox: Path, target: Path) -> None:
    """It sleeps, so it is the sandbox image too."""
    layer = target.with_suffix(".layer")
    layer.write_bytes(_layer(busybox))
    write(NAME, [layer], {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]}, target)

"""Each kind of file that users write, in each way that an editor or a shell saves it."""

import pytest

from bridge import manifest
from bridge.batch.script import read_script
from bridge.config_file import load_settings
from bridge.model.errors import InputError
from bridge.slurmrest.api.token import Token

POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: né\n"
SCRIPT = "#!/bin/sh\n#SBATCH -J né\n"


@pytest.fixture(params=["utf-8", "utf-8 BOM", "utf-16-le BOM", "utf-16-be BOM"])
def save(request):
    encoding, _, mark = request.param.partition(" ")
    return lambda text: ("\ufeff" * bool(mark) + text.replace("\n", "\r\n")).encode(encoding)


def test_a_manifest(save):
    assert manifest.read(save(POD), "pod.yaml")[0]["metadata"] == {"name": "né"}


def test_a_config_file(save, tmp_path):
    (path := tmp_path / "config.yaml").write_bytes(save("# é\npartition: batch\n"))
    assert load_settings(path, needs_slurm=False).partition == "batch"


def test_a_token_file(save, tmp_path):
    (path := tmp_path / "token").write_bytes(save("SLURM_JWT=a.b.c\n"))
    assert Token({"SLURM_JWT_FILE": str(path)}).current() == "a.b.c"


def test_a_script_and_its_line_numbers(save):
    script = read_script(save(f"\n\n{SCRIPT}"), "job.sh")

    assert script.body == SCRIPT.encode()
    assert [(each.location, each.value) for each in script.directives] == [("job.sh, line 4", "né")]


def test_a_script_in_a_legacy_encoding_reaches_the_shell_unchanged():
    data = "#!/bin/sh\necho né\n".encode("latin-1")
    assert read_script(data, "job.sh").body == data


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_manifest_in_a_legacy_encoding_is_refused_with_its_line(mark):
    with pytest.raises(InputError, match="line 5: this is not UTF-8; save the file as that"):
        manifest.read(mark + POD.encode() + b"\xe9: a\n", "pod.yaml")


@pytest.mark.parametrize("data", [SCRIPT.encode("utf-16")[:-1], SCRIPT.encode("utf-16-le")])
def test_a_script_that_cannot_be_decoded_is_refused_with_the_fix(data):
    with pytest.raises(InputError, match=r"save it.* as UTF-8"):
        read_script(data, "job.sh")

"""Scripts with `# flux:` directives."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.batch.flux import constraints, directives, options
from bridge.batch.translation import translate
from bridge.model.errors import InputError

needs_flux = pytest.mark.skipif(
    not shutil.which("flux"), reason="NOT COMPARED: no flux on the PATH"
)


def text_of(*lines, body="true"):
    return "\n".join(["#!/bin/sh", *(f"# flux: {line}" for line in lines), body, ""])


def plan(*lines, body="true", **more):
    return translate(text_of(*lines, body=body).encode(), "job.sh", **more).plan


def pairs(text):
    return [(each.name, each.value) for each in directives.read(text, "job.sh")]


@pytest.mark.parametrize(
    ("flux", "sbatch"),
    [
        ("-n1", "-n1"),
        ("-N2", "-N2 --exclusive"),
        ("-N2 -n5 -c2 -g1", "-N2 -n5 -c2 --gpus-per-task=1"),
        ("-xN1 -n2 -g0", "-N1 -n2 --exclusive"),
        ("-q gpu -B lab --job-name 'a b' --cwd=/data", "-p gpu -A lab -J 'a b' -D /data"),
        ("-t 90", "-t 90"),
        ("-t 1.5h", "-t 90"),
        ("-t 61s", "-t 2"),
        ("-t 5 -t 0", ""),
        ("--urgency=hold", "--hold"),
        ("--urgency=expedite", "--priority=31"),
        ("--urgency=16", ""),
        ("--requires=ib --requires='a|b'", "-C '(ib&a)|b'"),
        ("--env=A=b --env=B=$A$$ --env=C=c --env-remove=C*", "--export=A=b,B=b$"),
        ("""-S 'system.bank="lab"' -B other -S duration=120""", "-A lab -t 2"),
    ],
)
def test_it_makes_the_plan_of_the_matching_sbatch_script(flux, sbatch):
    theirs = translate(f"#!/bin/sh\n#SBATCH {sbatch}\n".encode(), "job.sh").plan

    assert replace(plan(flux), notes=()) == replace(theirs, notes=())


def test_overrides_win():
    found = plan("-N1 -S queue=a -t5", flux=["-N3 -q b"], sbatch=["--mem=1G -t7"])

    assert (found.nodes, found.memory_mib) == (3, 1024)
    assert (found.annotations["partition"], found.annotations["timelimit"]) == ("b", "7")
    with pytest.raises(InputError, match="--ntasks cannot change a Flux job; use --flux"):
        plan("-N1", sbatch=["-n2"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--partition=a", "did you mean --queue"),
        ("--que=a", "did you mean --queue"),
        ("--mem=1G", "--sbatch=--mem"),
        ("-Z", "not an option of flux batch"),
        ("--job-name a b", "quote a value"),
        ("--requires=a|b", "quote a value"),
        ("-q -N2", "--queue needs a value"),
        ("--exclusive=yes", "takes no value"),
        ("--job-name='a", "close the quote"),
        ('--job-name="""a', "close the triple quote"),
        ('--job-name="""', "is not closed"),
        ("-t 1:30:00", "such as 90s"),
        ("-t 1e999", "at most 68 years"),
        ("--urgency=32", "from 0 to 31"),
        ("-N0", "whole number from 1"),
        ("-N3 -n2", "at least one for each node"),
        ("-N999999", "a gang has at most"),
        ("-n300 -c300", "at most 65533"),
        ("-q a,b", "one name"),
        ("--cwd=data", "begins with /"),
        ("--requires='(a'", "matching parentheses"),
        ("--requires=" + "'" + "(" * 5000 + "'", "levels of parentheses"),
        ("--env=A=5$", r"write \$\$"),
        ("--env=1=b", "write NAME=VALUE"),
        ("--env=A=aaaaaaaa" + " --env=A=$A$A$A$A" * 40, "under 128 KiB"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_line_and_its_fix(line, message):
    with pytest.raises(InputError, match=f"job.sh, line 3: .*{message}"):
        plan("--quiet", line, force=True)


@pytest.mark.parametrize(
    "line",
    [
        "--dependency=afterok:f1", "--begin-time=+1h", "--input=in", "--add-file=x", "--env-file=x",
        "--env=HOME", "--env=*", "--env=P=$PATH:/x", "--env=R={{id}}", "--env=^x", "--env=-/x/",
        "--requires=-a", "--requires=^a", "--requires='not a'", "--requires=host:n[1-2]",
        "--requires=a*2", "--setattr=exec.test.run_duration=1", "--setopt=gpu-affinity=per-task",
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused_unless_forced(line):
    named = f"job.sh, line 2: {line.partition('=')[0]} "
    with pytest.raises(InputError, match=f"{named}.*cannot be honoured; "):
        plan(line)

    forced = plan(line, force=True)

    assert [note.startswith(named) for note in forced.notes] == [True]
    assert replace(forced, notes=()) == plan("-n1")


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("--output=o", "--output is left out"),
        ("-o cpu-affinity=per-task", "'cpu-affinity' is left out"),
        ("-S user.a=1", "'user.a' is left out"),
        ("-t 90s", "becomes 2 minutes"),
        ("-n4", "all slots on one node"),
        ("-N2", "once on each node"),
        ("-n1\n# Flux: -N2", "line 3 is only a comment"),
    ],
)
def test_what_changes_gets_a_note(line, note):
    assert [note in each for each in plan(line).notes] == [True]


@pytest.mark.parametrize(
    "body",
    [
        "flux run -n4 ./a",
        "cd x && /usr/bin/flux  submit a",
        "n=$(flux resource list)",
        '"$FLUX" run a',
        "flux -v \\\n run a",
        'subprocess.run(["flux", "run", "a"])',
        "import flux.job",
    ],
)
def test_a_call_of_flux_is_never_silent(body):
    with pytest.raises(InputError, match=r"line 3: .*flux.* no Flux instance"):
        plan("-n1", body=body)
    assert "no Flux instance" in plan("-n1", body=body, force=True).notes[0]
    assert "no Flux instance" in plan(body=body).notes[0]


@pytest.mark.parametrize(
    "body", ["# flux run a", "./a # not flux run", "./heat-flux run", "./a --flux run", "x=flux y"]
)
def test_other_uses_of_the_word_pass(body):
    assert plan("-n1", body=body).notes == ()


def test_a_script_for_both_is_an_sbatch_script_unless_flux_is_asked_for():
    both = plan("-q flux", body="#SBATCH -p slurm")
    asked = plan("-q flux", body="#SBATCH -p slurm", flux=[""])

    assert (both.annotations["partition"], asked.annotations["partition"]) == ("slurm", "flux")
    assert "Flux's directives are left out" in both.notes[0]
    assert "#SBATCH lines are left out" in asked.notes[0]
    assert plan(body="cat <<E\n  flux: 3\nE").notes == ()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"\n{text}".encode("utf-16"),
    ],
)
def test_how_an_editor_saved_it_makes_no_difference(save):
    text = text_of("--job-name=né", "--env=A='''", "a", "'''")

    assert translate(save(text), "job.sh") == translate(text.encode(), "job.sh")
    assert translate(save(text), "job.sh").plan.variables == {"A": "a\n"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of("--job-name=" + "a" * 500_000), "over 32 KiB"),
        (text_of(*["-x"] * 40_000), "over 32 KiB"),
        (text_of("-x", body="a" * 600_000), "over 512 KiB"),
        (text_of("--wrap", body="#" * 200_000 + "\n" * 200_000 + "flux " * 20_000), "--wrap"),
        (text_of("--wrap", body="a # " * 120_000 + "'"), "--wrap"),
    ],
    ids=range(5),
)
def test_large_input_is_refused_quickly(text, message):
    started = time.process_time()
    with pytest.raises(InputError, match=message):
        translate(text.encode(), "job.sh")
    assert time.process_time() - started < 2


VALUES = st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0"), max_size=12)
VALUED = st.sampled_from([name for name, arity in options.ARITY.items() if arity == "="])
SENTINELS = st.sampled_from(["# flux:", "#flux:", "#FLUX:", "-- flux:", "  // flux:"])
PIECES = st.sampled_from([
    "\n# flux: ", "\n#flux:", "\n", " ", "'", '"', "'''", '"""', "\\", "#", "=", "-", "--", "$",
    "(", ")", "|", "&", ":", ",", "a", "é", "0", "2", "1e9", "-N", "-n", "-c", "-g", "-t", "-x",
    "-S", "-o", "--env=", "--requires=", "--urgency=", "--job-name=", "--cwd=", "bank=", "not",
])  # fmt: skip


@given(SENTINELS, st.lists(st.tuples(VALUED, VALUES), max_size=4))
def test_any_quoted_value_reads_back(sentinel, stated):
    def quote(value):
        return "".join(f"\\{letter}" for letter in value)

    lines = (f"{sentinel} --{name}={quote(value)} # why\n\n" for name, value in stated)

    assert pairs("#!/bin/sh\n" + "".join(lines)) == stated


@given(st.lists(st.text("ab #'$|", max_size=6).filter(lambda t: "''" not in t), max_size=4))
def test_any_lines_in_triple_quotes_read_back(lines):
    text = text_of('--conf="""', *lines, '"""', "-x")

    assert pairs(text) == [("conf", "".join(f"{each}\n" for each in lines)), ("exclusive", "")]


@given(st.lists(PIECES, max_size=12), st.booleans())
def test_any_text_gives_a_plan_or_an_error_with_a_line(pieces, force):
    message = "job.sh, line"
    try:
        plan("--quiet " + "".join(pieces), force=force)
    except InputError as error:
        message = str(error)
    assert message.startswith("job.sh, line")


QUERIES = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: (
        st.tuples(inner, st.sampled_from([" and ", " or "]), inner).map("".join)
        | inner.map("({})".format)
    ),
    max_leaves=8,
)


def truth_table(expression):
    python = expression.replace("&", " and ").replace("|", " or ")
    cases = itertools.product([False, True], repeat=4)
    return [eval(python, dict(zip("abcd", case, strict=True))) for case in cases]


@given(QUERIES)
def test_a_constraint_keeps_its_meaning_and_needs_no_precedence(query):
    text = constraints.of_query(constraints.tokens(query)).text

    assert truth_table(text) == truth_table(query)
    assert not re.search(r"&\w+\||\|\w+&", text)


HEADERS = [
    "# flux: -N2",
    "#flux: -N2 -n5 -c2 -g1 -t 90 -q a -B b",
    "#FLUX:-n=3 -t1.5h --job-name 'two words' # -N9",
    "# flux: -xN1 -n2\n\n# a comment\n# flux:\n# flux: # -N9\n# flux: -n4 -t 30s",
    "true\n-- flux: -n1 --job-name=a#b",
    "# flux: -n1 --job-name='a\\'b'\"c\\\\d\\e\"",
    "# flux: -n1 --job-name='''it's \"x\"'''",
    '# flux: -n1 --env=A="""\n# flux:   one # two\n# flux: three\n# flux: """',
    "# flux: -n1 --env=A=b --env=B=${A}$$ --env C=c --env=-C",
    "# flux: -n1 -S bank=a -B b -S .system.job.name=c -S duration=120 -t 9",
    "# flux: -n1 --requires='a|b c' --require=d,e",
    "# flux: -n1 --requires='a b|c&&d or properties:e'",
    "# flux: -n1 --requires='a|b (c|d)|e'",
    "# flux: -n1\n#flux: -n2",
    "# flux: -n1\ntrue\n# flux: -n2",
    "# flux: -n1 --que=a",
    "# flux: -n1 -q\n# flux: a",
    "# flux: -n1 --job-name='a",
    "# flux: -n1 --job-name='''\ntrue",
    "# flux: -n1 -t 1:00",
    "# flux: -N2 -n1",
    "# flux: -n1 --requires='a|'",
]


def meaning(data):
    with contextlib.suppress(InputError):
        return replace(translate(data, "batch", flux=["--cwd="]).plan, notes=())
    return None


@needs_flux
@pytest.mark.slow
@pytest.mark.parametrize("header", HEADERS)
def test_directives_read_as_the_real_flux_reads_them(header):
    script = f"#!/bin/sh\n{header}\ntrue\n".encode()
    done = subprocess.run(["flux", "batch", "--dry-run"], input=script, capture_output=True)
    if done.returncode:
        assert meaning(script) is None
    else:
        assert json.loads(done.stdout)["version"] == 1
        assert meaning(script) == meaning(done.stdout) is not None


@needs_flux
def test_every_option_of_the_real_flux_batch_is_known():
    text = subprocess.check_output(["flux", "batch", "--help"], text=True)
    found = re.findall(r"^ {2,6}(?:-(\w), )?--([a-z-]+)", text, re.MULTILINE)

    assert len(found) > 25
    assert {name for _, name in found} <= options.ARITY.keys()
    assert {(letter, name) for letter, name in found if letter} <= set(options.SHORT.items())

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.job import QueueStatus
from bridge.model.reasons.endings import JobEnded
from bridge.model.reasons.queued import Queued
from bridge.model.text import quoted
from bridge.model.wording import FLUX, SLURM, speaking, worded
from tests.unit import samples

PIECES = ["Slurm", "Slurm job 58", "the partition", "`scontrol release 58`", *" .:()'\"`\\"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Slurm job 58 is in Slurm's queue.", "Flux job ƒ21 is in Flux's queue."),
        ("Slurm no longer knows job 58.", "Flux no longer knows job ƒ21."),
        ("The pod's job in Slurm is the gang's.", "The pod's job in Flux is the gang's."),
        ("held until `scontrol release 58`", "held until `flux job urgency ƒ21 default`"),
        ("The partition partition has no nodes.", "The queue partition has no nodes."),
        ("It is over the partition's.", "It is over the queue's."),
        ("Slurm has no partition 'Slurm'.", "Flux has no queue 'Slurm'."),
        ("Slurm refused the job: no Slurm job 58. It asked for 1 CPU. Slurm",
         "Flux refused the job: no Slurm job 58. It asked for 1 CPU. Flux"),
    ],
)  # fmt: skip
def test_a_message_is_put_in_fluxs_words_once(text, expected):
    assert FLUX.of(text) == FLUX.of(expected) == expected
    assert SLURM.of(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "Set the annotation slurmjob.slinky.slurm.net/partition, or set `partition` for it.",
        "They differ in the annotation partition.",
        "Bound to partition.example.org by slurm-bridge.",
        "It lacks example.org/Slurm, my-Slurm, Slurm-2, Slurm.a and kind=Slurm.",
        "0 of 2 nodes in partition can take it (did you mean Slurm?).",
        "Write minutes, or a Slurm time, such as 1:30:00.",
        "WaitingForSlurm",
    ],
)
def test_names_are_left_alone(text):
    assert FLUX.of(text) == text


@given(texts)
def test_quoted_input_is_left_alone(text):
    assert FLUX.of(f"It is {quoted(text)}, in Slurm.") == f"It is {quoted(text)}, in Flux."


@given(texts)
def test_the_note_of_an_exception_is_left_alone(note):
    text = f"{JobEnded(58, 'CANCELLED', note)}, so the pod is deleted."
    assert FLUX.of(text) == text.replace("Slurm job 58", "Flux job ƒ21", 1)


def test_the_schedulers_own_reason_is_left_alone():
    job = samples.job(reason="Dependency", detail="after Slurm job 58")
    text = str(Queued(58, QueueStatus.of(job)))
    assert FLUX.of(text) == text.replace("Slurm job 58", "Flux job ƒ21", 1)


def test_the_wording_lasts_for_its_block():
    with speaking(FLUX):
        with speaking(SLURM):
            assert worded("Slurm") == "Slurm"
        assert worded("Slurm") == "Flux"
    assert worded("Slurm") == "Slurm"

"""Reads a script's #SBATCH lines, by sbatch's own rules."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import webencodings

from bridge.batch.options import ALIASES, ARITY, SHORT, SUPPORTED
from bridge.model.errors import InputError
from bridge.model.text import quoted, suggestion

MAX_BYTES = 512 * 1024  # a ConfigMap holds 1 MiB
_DIRECTIVE_PREFIX = "#SBATCH"
_LOOKALIKE = re.compile(r"\s*#\s?SBATCH\s+-|#(PBS|BSUB|SLURM)\s+-", re.IGNORECASE)
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")

Word = tuple[str, str]  # its location, and its text


@dataclass(frozen=True)
class Directive:
    location: str  # such as "job.sh, line 3"
    option: str  # its long name
    value: str | None


@dataclass(frozen=True)
class Script:
    name: str
    body: bytes
    directives: tuple[Directive, ...]
    notes: tuple[str, ...]


def split(line: str, location: str) -> list[str]:
    """Unlike a shell, sbatch takes a backslash inside quotes, and a `#` inside a word."""
    words: list[str] = []
    word: list[str] | None = None
    quote, letters = "", iter(line)
    for letter in letters:
        if not quote and letter == "#":
            break
        if not quote and letter.isspace():
            words += ["".join(word)] if word is not None else []
            word = None
            continue
        word = word if word is not None else []
        if letter == "\\":
            word.append(next(letters, ""))
        elif letter == quote or (not quote and letter in "'\""):
            quote = "" if quote else letter
        else:
            word.append(letter)
    if quote:
        raise InputError(f"{location}: a {quote} is not closed.")
    return words + (["".join(word)] if word is not None else [])


@functools.lru_cache
def _completions(typed: str) -> tuple[str, ...]:
    """Like sbatch, accepts any unambiguous prefix of an option's name."""
    names = {**{name: name for name in ARITY}, **ALIASES}
    matches = {names[typed]} if typed in names else {names[n] for n in names if n.startswith(typed)}
    return (*matches,)


def _long_name(typed: str, location: str) -> str:
    if len(matches := _completions(typed)) == 1:
        return matches[0]
    hint = suggestion(f"--{typed}", (f"--{name}" for name in ARITY))
    what = (
        f"could be --{' or --'.join(sorted(matches)[:4])}" if matches else "is not an sbatch option"
    )
    raise InputError(f"{location}: {quoted(f'--{typed}')} {what}{'' if matches else hint}.")


def _options_in(word: str, location: str) -> Iterator[tuple[str, str | None]]:
    """Yields each option in the word, with its value if that is part of the same word."""
    if word.startswith("--") and word != "--":
        typed, equals, value = word[2:].partition("=")
        yield _long_name(typed, location), value if equals else None
    elif word.startswith("-") and word.strip("-"):
        for at, letter in enumerate(word[1:], 2):
            if (option := SHORT.get(letter)) is None:
                raise InputError(f"{location}: {quoted(f'-{letter}')} is not an sbatch option.")
            yield option, word[at:] or None if ARITY[option] else None
            if ARITY[option]:
                return
    elif word.lower() in ("hetjob", "packjob"):
        raise InputError(f"{location}: a heterogeneous job is not supported; write a JobSet.")
    else:
        fix = "Begin an option with `-` or `--`, and quote a value that has spaces"
        raise InputError(f"{location}: {quoted(word)} is not an option. {fix}.")


def check_utf8(text: str, subject: str) -> None:
    """Kubernetes would replace each byte that `surrogateescape` has kept."""
    if _ESCAPED_BYTE.search(text):
        raise InputError(
            f"{subject} holds a byte that is not UTF-8, which Kubernetes cannot store there. "
            "Save it as UTF-8."
        )


def directives_of(words: Iterable[Word]) -> Iterator[Directive]:
    rest = iter(words)
    for location, word in rest:
        for option, joined in _options_in(word, location):
            value = joined
            if (
                value is None
                and ARITY[option] == "="
                and (value := next(rest, (0, None))[1]) is None
            ):
                raise InputError(f"{location}: --{option} needs a value.")
            if value is not None and not ARITY[option]:
                raise InputError(f"{location}: --{option} takes no value.")
            if option in SUPPORTED:
                check_utf8(value or "", f"{location}: --{option}")
            yield Directive(location, option, value)


def unix_text(data: bytes, name: str, limit: int = MAX_BYTES) -> bytes:
    """As with sbatch, bytes that are not UTF-8 reach the shell as they are."""
    if len(data) > limit:
        raise InputError(f"{name} is over {limit // 1024} KiB. Put its data in the image.")
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="surrogateescape")
        utf8 = text.encode(errors="surrogateescape" if encoding.name == "utf-8" else "strict")
    except UnicodeError:
        raise InputError(f"{name} is damaged UTF-16; save it again, as UTF-8.") from None
    if b"\0" in utf8:
        raise InputError(
            f"{name} holds a NUL byte, which no batch script may. Remove that, or save it as UTF-8."
        )
    return utf8.replace(b"\r\n", b"\n") if b"\n" in utf8 else utf8.replace(b"\r", b"\n")


def override_words(lines: Sequence[str]) -> list[Word]:
    return [("--sbatch", word) for line in lines for word in split(line, "--sbatch")]


def read_script(data: bytes, name: str, overrides: Sequence[str] = ()) -> Script:
    """`overrides` are further lines of options, which take precedence over the script's."""
    whole = unix_text(data, name)
    if not (body := whole.lstrip()).startswith(b"#!"):
        raise InputError(f"{name} is not a batch script, which begins with a line like #!/bin/sh.")
    words: list[Word] = []
    notes, in_header = [], True
    skipped = whole.removesuffix(body).count(b"\n")
    for number, line in enumerate(body.decode(errors="surrogateescape").split("\n"), 1 + skipped):
        location = f"{name}, line {number}"
        if in_header and line.startswith(_DIRECTIVE_PREFIX):
            words += [
                (location, word) for word in split(line.removeprefix(_DIRECTIVE_PREFIX), location)
            ]
        elif _LOOKALIKE.match(line):
            why = (
                f"does not begin with {_DIRECTIVE_PREFIX}"
                if in_header
                else "comes after the first command"
            )
            notes.append(f"{location} is only a comment, since it {why}.")
        in_header &= line.lstrip()[:1] in ("", "#")
    words += override_words(overrides)
    return Script(name, body, tuple(directives_of(words)), tuple(notes))

"""Reads a script's `# flux:` lines, by the rules of RFC 36 and of `flux batch`."""

import re
import shlex
from collections import deque
from collections.abc import Iterator
from itertools import islice

from bridge.batch.flux.job import Option
from bridge.batch.flux.options import ALIASES, ARITY, OTHER_NAMES, SHORT
from bridge.batch.script import check_utf8
from bridge.model.errors import InputError
from bridge.model.text import quoted, suggestion

MAX_LENGTH = 32 * 1024  # of all directives together; shlex takes quadratic time over a long word
_DIRECTIVE = re.compile(r"(?P<sentinel>(?P<prefix>\W*+)(?:flux|FLUX):)(?P<text>.*)")
_LOOKALIKE = re.compile(r"\s*+#++\s*+flux\s*+:?\s*+--?[a-z]", re.IGNORECASE)
_TRIPLES = ('"""', "'''")
_OPTION_LIKE = re.compile(r"-(?![0-9.]*$)[^ ]*")

Line = tuple[int, str]  # its number, and its text after the sentinel


def first_line(script: str) -> int | None:
    """The first directive that has an option. A bare `flux:` may be a key in a here-document."""
    for number, line in enumerate(script.split("\n"), 1):
        if (match := _DIRECTIVE.match(line)) and match["text"].lstrip().startswith("-"):
            return number
    return None


def lookalikes(script: str, name: str) -> list[str]:
    notes = (
        f"{name}, line {number} is only a comment, since it does not begin with `# flux:`."
        for number, line in enumerate(script.split("\n"), 1)
        if _LOOKALIKE.match(line) and not _DIRECTIVE.match(line)
    )
    return list(islice(notes, 5))


def _lines(script: str, name: str) -> Iterator[Line]:
    """The first directive may be anywhere. The rest end at the first line that is no comment."""
    first, end, length = None, None, 0
    for number, line in enumerate(script.split("\n"), 1):
        if not (match := _DIRECTIVE.match(line)):
            if first and line.strip() and not line.startswith(first["prefix"].rstrip()):
                end = end or number
            continue
        first, location = first or match, f"{name}, line {number}"
        if end:
            raise InputError(f"{location}: directives end at line {end}; move this one above it.")
        if match["sentinel"] != first["sentinel"]:
            raise InputError(
                f"{location}: begin every directive as the first, with "
                f"{quoted(first['sentinel'])}. To turn one off, put a # after the colon."
            )
        if (length := length + len(line)) > MAX_LENGTH:
            raise InputError(
                f"{location}: the directives are over {MAX_LENGTH // 1024} KiB. "
                "Put their data in the image."
            )
        yield number, match["text"]


def _requoted(text: str, location: str) -> str:
    """Turns triple quotes that close on their own line into a shell's quotes."""
    for triple in _TRIPLES:
        before, _, rest = text.partition(triple)
        inside, closed, after = rest.rpartition(triple)
        if closed and text.count(triple) % 2 == 0:
            return before + shlex.quote(inside) + after
    if any(triple in text[:-1] for triple in _TRIPLES):
        raise InputError(f"{location}: close the triple quote, or end the line with it.")
    return text


def _joined(lines: deque[Line], name: str) -> Iterator[tuple[str, str]]:
    """Yields each location and text. A triple quote at the end of a line takes in those below."""
    while lines:
        number, text = lines.popleft()
        location = f"{name}, line {number}"
        if (text := _requoted(text, location)).endswith(_TRIPLES):
            triple, indent = text[-3:], text.removesuffix(text.lstrip())
            inside: list[str] = []
            while not (inside and inside[-1].endswith(triple)):
                if not lines or lines[0][0] != number + len(inside) + 1:
                    fix = "close it, and begin each of its lines as a directive"
                    raise InputError(f"{location}: a {triple} is not closed; {fix}.")
                inside.append(lines.popleft()[1].removeprefix(indent))
            text = text[:-3] + shlex.quote("\n".join(inside)[:-3])
        yield location, text


def split(text: str, location: str) -> list[str]:
    """Unlike a shell, Flux takes a backslash inside single quotes, and a `#` inside a word."""
    if len(text) > 2 * MAX_LENGTH:
        raise InputError(f"{location}: this is too long. Put its data in the image.")
    words = shlex.shlex(text, posix=True, punctuation_chars=True)
    words.whitespace_split, words.escapedquotes = True, "'\""
    try:
        return list(words)
    except ValueError:
        fix = "close the quote, or remove the backslash at the end"
        raise InputError(f"{location}: the line is not complete; {fix}.") from None


def _named_in(word: str, location: str) -> Iterator[tuple[str, str | None]]:
    """Yields each option in the word, with its value if that is part of the same word."""
    if word.startswith("--") and word != "--":
        typed, equals, value = word[2:].partition("=")
        if (name := ALIASES.get(typed, typed)) not in ARITY:
            meant = OTHER_NAMES.get(typed) or next((n for n in ARITY if n.startswith(typed)), typed)
            hint = suggestion(f"--{meant}", (f"--{each}" for each in ARITY))
            hint = "; pass --sbatch=--mem=SIZE" if typed.startswith("mem") else hint
            shown = quoted(f"--{typed}")
            raise InputError(f"{location}: {shown} is not an option of flux batch{hint}.")
        yield name, value if equals else None
    elif word.startswith("-") and word.strip("-"):
        for at, letter in enumerate(word[1:], 2):
            if letter not in SHORT:
                shown, known = quoted(f"-{letter}"), " -".join(SHORT)
                raise InputError(f"{location}: {shown} is not an option of flux batch: -{known}.")
            if ARITY[SHORT[letter]]:
                yield SHORT[letter], word[at:].removeprefix("=") if word[at:] else None
                return
            yield SHORT[letter], None
    else:
        fix = (
            "Begin an option with `-` or `--`, and quote a value that has spaces or any of ()&|;<>"
        )
        raise InputError(f"{location}: {quoted(word)} is not an option. {fix}.")


def options_in(text: str, location: str) -> Iterator[Option]:
    """Unlike sbatch, Flux takes no abbreviation, and no value from the next line."""
    words = deque(split(text, location))
    while words:
        for name, joined in _named_in(words.popleft(), location):
            subject, value = f"{location}: --{name}", joined
            if value is None and ARITY[name] and words and not _OPTION_LIKE.fullmatch(words[0]):
                value = words.popleft()
            if value is None and ARITY[name] == "=":
                raise InputError(f"{subject} needs a value; write --{name}=VALUE.")
            if value is not None and not ARITY[name]:
                raise InputError(f"{subject} takes no value.")
            check_utf8(value or "", subject)
            yield Option(subject, name, value or "")


def read(script: str, name: str) -> list[Option]:
    joined = _joined(deque(_lines(script, name)), name)
    return [option for location, text in joined for option in options_in(text, location)]

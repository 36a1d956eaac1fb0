"""Finds the simple commands in a shell script, in one pass and without running any of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

EXPANSION = "\0"  # stands in a word for what only the running shell can know; no script has a NUL

_SHARED = r"""(?P<arithmetic>\$\(\((?:[^()]|\([^()]*+\))*+\)\))|(?P<open>\$\()|(?P<backtick>`)
    |(?P<variable>\$(?:\{[^{}\n]*+\}|\w++|[-@*\#?$!]))|(?P<joined>\\\n)|\\(?P<escaped>.)|(?P<quote>")"""
_QUOTED = re.compile(rf"""{_SHARED}|(?P<text>[^"\\$`]++|.)""", re.VERBOSE | re.DOTALL)
_UNQUOTED = re.compile(
    rf"""{_SHARED}|\$'(?P<ansi>(?:[^'\\]|\\.)*+)'?|'(?P<literal>[^']*+)'?
    |(?P<space>[ \t]++)|(?P<comment>(?<![^\s;&|(])\#[^\n]*+)
    |(?<!<)<<-?[ \t]*+\\?["']?(?P<here>[A-Za-z_][\w.-]*+)["']?
    |(?P<sum_or_array>\(\((?:[^()]|\([^()]*+\))*+\)\)|(?<==)\([^()`]*+\))
    |(?P<subshell>[<>]?\()|(?P<close>\))|(?P<redirect>(?:(?<!\S)[0-9]|&)?[<>]++[&|]?)
    |(?P<end>[\n;&|])|(?P<text>[^\s"'\\$`<>();&|]++|.)""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_BEFORE_A_COMMAND = frozenset(
    "! { if then elif else while until do time exec command eval env nohup".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Command:
    line: int
    words: tuple[str, ...]  # without quotes, redirections, and what comes before the program


@dataclass
class _Level:
    """The script, or a subshell or a command substitution in it."""

    closer: str = ""
    quoted: bool = False
    line: int = 0
    words: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    redirected: bool = False

    def end_word(self, line: int) -> None:
        if not self.parts:
            return
        word, self.parts = "".join(self.parts), []
        if self.redirected:
            self.redirected = False
        elif self.words or not (word in _BEFORE_A_COMMAND or _ASSIGNMENT.match(word)):
            self.line = self.line if self.words else line
            self.words.append(word)

    def end_command(self, line: int) -> Iterator[Command]:
        self.end_word(line)
        words, self.words, self.redirected = self.words, [], False
        if words:
            yield Command(self.line, tuple(words))


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text, self._at, self._line = text, 0, 1
        self._levels = [_Level()]
        self._delimiters: list[str] = []

    def _skip_here_documents(self) -> None:
        for delimiter in self._delimiters:
            while self._at < len(self._text):
                end = self._text.find("\n", self._at) + 1 or len(self._text)
                found, self._at = self._text[self._at : end].strip(), end
                self._line += 1
                if found == delimiter:
                    break
        self._delimiters.clear()

    def _nest(self, kind: str, level: _Level) -> Iterator[Command]:
        closer = "backtick" if kind == "backtick" else "close"
        if kind == level.closer:
            yield from self._levels.pop().end_command(self._line)
        elif kind == "close":  # it ends a pattern of `case`
            level.words, level.parts = [], []
        else:
            if self._text.startswith(")", self._at):  # a function is being defined
                level.words, level.parts = [], []
            elif kind != "subshell":
                level.parts.append(EXPANSION)
            self._levels.append(_Level(closer))

    def _take(self, kind: str, text: str, level: _Level) -> Iterator[Command]:
        if kind in ("open", "subshell", "backtick", "close"):
            yield from self._nest(kind, level)
        elif kind == "end":
            yield from level.end_command(self._line)
        elif kind in ("space", "redirect", "here"):
            level.end_word(self._line)
            level.redirected |= kind == "redirect"
            self._delimiters += [text] * (kind == "here")
        elif kind == "quote":
            level.quoted = not level.quoted
            level.parts.append("")
        elif kind not in ("comment", "joined"):
            is_unknown = kind in ("variable", "arithmetic", "sum_or_array")
            level.parts.append(EXPANSION if is_unknown else text)

    def commands(self) -> Iterator[Command]:
        while match := (_QUOTED if self._levels[-1].quoted else _UNQUOTED).match(
            self._text, self._at
        ):
            kind, self._at = str(match.lastgroup), match.end()
            yield from self._take(kind, match[kind], self._levels[-1])
            self._line += match[0].count("\n")
            if (kind, match[0]) == ("end", "\n"):
                self._skip_here_documents()
        yield from self._levels[-1].end_command(self._line)


def commands_in(text: str) -> Iterator[Command]:
    """It does not look into here-documents, or into strings that are run later."""
    return _Scanner(text).commands()

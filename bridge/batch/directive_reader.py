"""Looks up a script's directives by name, and gathers notes on them."""

from collections.abc import Callable
from typing import TypeVar

from bridge.batch.script import Script
from bridge.model.errors import InputError
from bridge.model.text import quoted

T = TypeVar("T")


class DirectiveReader:
    def __init__(self, script: Script) -> None:
        self.given = {each.option: each for each in script.directives}  # the last one wins
        self.notes = list(script.notes)

    def get(self, option: str, parse: Callable[[str], T]) -> T | None:
        if (directive := self.given.get(option)) is None:
            return None
        try:
            return parse((directive.value or "").strip())
        except ValueError as error:
            raise self.error(option, f"is {quoted(directive.value)}: {error}") from None

    def error(self, option: str, text: str) -> InputError:
        return InputError(f"{self.given[option].location}: --{option} {text}.")

    def note(self, option: str, text: str) -> None:
        self.notes.append(f"{self.given[option].location}: --{option} {text}.")

    def at_most_one(self, *options: str) -> None:
        if len(both := [each for each in options if each in self.given]) > 1:
            raise self.error(both[1], f"cannot go with --{both[0]}; keep one")

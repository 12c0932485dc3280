"""Options that several commands share."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TYPE_CHECKING

from bnnppl.cli.output import UsageError

if TYPE_CHECKING:
    from bnnppl.methods import Method


def add_seed(add: Callable[..., object], meaning: str) -> None:
    add("--seed", metavar="N", type=number_from(0, int), default=0, help=f"{meaning} (default: 0)")


def add_budget(add: Callable[..., object], meaning: str) -> None:
    add("--budget", metavar="SECONDS", type=number_from(0, float), help=meaning)


def method(name: str, resolve: Callable[[str], Method]) -> Method:
    try:
        return resolve(name)
    except ValueError as error:
        raise UsageError(str(error)) from error


def number_from(least: int, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < 2**31:
            raise ArgumentTypeError(f"expected a number from {least} to {2**31 - 1}, not {text!r}")
        return value

    return number

"""The library's messages for readers who came through the command line, where a method has no settings."""

import re

_OPTIONS = {"fit `bnnppl.standardized(model)`": "pass `--standardize`", "MeanField": "mean-field"}
# A setting, attribute or call, but not the statements that a model is written in.
_NEEDS_PYTHON = re.compile(r"`(?!(?:sample|param|scale|factor)`)[a-z_]+[`=(]|\b[a-z_]+='|^Try a smaller step size")


def for_command_line(message: str) -> str:
    """`message` with options in the place of Python, and without the sentences that only Python could act on."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", with_options(message))
    return " ".join(sentence for sentence in sentences if not _NEEDS_PYTHON.search(sentence))


def with_options(message: str) -> str:
    """`message` with options in the place of Python, and nothing left out, as an error needs."""
    for python, option in _OPTIONS.items():
        message = message.replace(python, option)
    return message

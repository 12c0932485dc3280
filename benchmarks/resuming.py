"""Keeps the finished pieces of a benchmark, so that the same command can be stopped and given again."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np


class Results:
    """A JSON file for each finished piece, in a subfolder of `folder` that is named by a digest of `settings`.

    `settings` is whatever the results depend on: dicts, lists and tuples of arrays, which count by their contents, and
    of anything with a stable `repr`, such as a dataclass. Checkpoints can go in `self.folder` too.
    """

    def __init__(self, folder: Path | str, settings: Any):
        described = json.dumps(settings, sort_keys=True, default=_described)
        self.folder = Path(folder) / hashlib.blake2b(described.encode(), digest_size=6).hexdigest()
        self.folder.mkdir(parents=True, exist_ok=True)

    def get(self, name: str, compute: Callable[[], Any]) -> Any:
        """What `compute()` returned, now or in an earlier run, as JSON gives it back: arrays become lists."""
        kept = self.folder / f"{quote(name, safe='')}.json"
        if not kept.exists():
            unfinished = kept.with_suffix(".unfinished")
            unfinished.write_text(json.dumps(compute(), default=lambda array: array.tolist()))
            unfinished.replace(kept)
        return json.loads(kept.read_text())


def _described(setting: Any) -> str:
    if isinstance(setting, np.ndarray):
        return f"{setting.dtype}{setting.shape}{hashlib.blake2b(setting.tobytes()).hexdigest()}"
    return repr(setting)

"""The sizes past which a file is refused."""

from bnnppl.errors import DataError

LIMITS = {"bytes": 2_000_000_000, "cells": 100_000_000, "rows": 20_000_000, "columns": 20_000}


def check(**sizes: int) -> None:
    """Refuse a table with more bytes, cells, rows or columns than the limit."""
    for what, size in sizes.items():
        if size > LIMITS[what]:
            raise DataError(f"The file holds more than the limit of {LIMITS[what]:,} {what}. Use a part of it.")

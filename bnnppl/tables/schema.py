"""What a fit remembers of its table."""

from dataclasses import dataclass

from bnnppl.tables.encoding import Encoding
from bnnppl.tables.target import Target


@dataclass(frozen=True)
class Schema:
    """How to encode more rows like the fitted ones, and what the target was. It holds no row of the table."""

    encoding: Encoding
    target: Target

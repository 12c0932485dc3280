"""From a table as people save it to the arrays that a model takes.

`read_table` turns a file into a DataFrame of numbers, dates and text. `Encoding` and `Target` turn any DataFrame into
arrays, and `prepare` applies both. A `Schema` is what a fit keeps of all this. Nothing here imports JAX.
"""

from bnnppl.tables.columns import Notation
from bnnppl.tables.dataset import Dataset, prepare
from bnnppl.tables.encoding import Encoding
from bnnppl.tables.extent import Extent
from bnnppl.tables.features import Category, Date, Number
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.reading import Table, read_table
from bnnppl.tables.schema import Schema, Source
from bnnppl.tables.target import Target

__all__ = [
    "Category",
    "Dataset",
    "Date",
    "Encoding",
    "Extent",
    "Notation",
    "Number",
    "ReadOptions",
    "Schema",
    "Source",
    "Table",
    "Target",
    "prepare",
    "read_table",
]

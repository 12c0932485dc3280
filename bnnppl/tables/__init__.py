"""From a table as people save it to the arrays that a model takes.

`read_table` turns a file into a DataFrame of numbers, dates and text. `Encoding` and `Target` turn any such DataFrame
into arrays, and `prepare` applies both. Nothing here imports JAX.
"""

from bnnppl.tables.dataset import Dataset, prepare
from bnnppl.tables.encoding import Encoding
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.reading import Table, read_table
from bnnppl.tables.target import Target

__all__ = ["Dataset", "Encoding", "ReadOptions", "Table", "Target", "prepare", "read_table"]

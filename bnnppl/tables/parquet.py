"""From a Parquet file to its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bnnppl.errors import DataError
from bnnppl.tables import limits
from bnnppl.tables.text import listed, quoted, tidy

_NUMBERS = ("boolean", "integer", "floating", "decimal", "null")
_TIMES = ("timestamp", "date", "time", "duration")
_TEXTS = ("string", "large_string", "string_view")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class ParquetTable:
    """The limits are checked against the file's metadata before any value is read.

    Attributes:
        names: The columns that hold one number, date or text in each row.
        notes: A sentence on the other columns, if there are any.
    """

    def __init__(self, file: BinaryIO) -> None:
        with _damage_named():
            metadata = pq.read_metadata(file)
            limits.check(columns=metadata.num_columns)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
            rows = max(metadata.num_rows, sum(group.num_rows for group in groups))
            fields = [field for field in metadata.schema.to_arrow_schema() if not _UNNAMED_INDEX.fullmatch(field.name)]
            self._fields = {tidy(field.name): field for field in fields if _is_plain(field.type)}
            wanted = {field.name for field in self._fields.values()}
            chunks = [chunk for chunk in chunks if chunk.path_in_schema in wanted]
            limits.check(
                rows=rows,
                cells=max(rows * len(wanted), sum(chunk.num_values for chunk in chunks)),
                bytes=sum(chunk.total_uncompressed_size for chunk in chunks),
            )
            # Text is read as a dictionary, so that a long value in every row is held once. Arrow cannot do that
            # for the delta encodings, so those are read a few rows at a time.
            self._deltas = {c.path_in_schema for c in chunks if any("BYTE_ARRAY" in name for name in c.encodings)}
            texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
            self._file = pq.ParquetFile(file, metadata=metadata, read_dictionary=list(texts - self._deltas))
        if not rows:
            raise DataError("The file has no rows of data.")
        if repeated := [name for name, count in Counter(tidy(field.name) for field in fields).items() if count > 1]:
            raise DataError(f"More than one column is called {quoted(repeated[0])}. Rename them.")
        self.names = list(self._fields)
        others = [field.name for field in fields if not _is_plain(field.type)]
        self.notes = [f"Left out {listed(others)}: lists, records or bytes."] if others else []

    def columns(self, names: Iterable[str]) -> Iterator[pd.Series]:
        """One at a time, indexed by row from 1."""
        size = 0
        for name in names:
            stored = self._fields[name].name
            with _damage_named():
                if stored in self._deltas:
                    parts = []
                    for batch in self._file.iter_batches(64, columns=[stored], use_threads=False):
                        limits.check(bytes=(size := size + batch.nbytes))
                        parts.append(batch.column(0))
                    column = pa.chunked_array(parts)
                else:
                    column = self._file.read([stored], use_threads=False).column(stored)
                    limits.check(bytes=(size := size + _unpacked_text(column)))
                values = column.to_pandas(date_as_object=False)
            is_dictionary = pa.types.is_dictionary(self._fields[name].type)
            if pa.types.is_boolean(column.type):
                values = values.map({True: "True", False: "False"})  # as in a text file
            elif isinstance(values.dtype, pd.CategoricalDtype) and not is_dictionary:
                values = values.cat.rename_categories(values.cat.categories.astype(object)).astype(object)
            yield values.rename(name).set_axis(pd.RangeIndex(1, len(values) + 1, name="row"))


def _unpacked_text(column: pa.ChunkedArray) -> int:
    """The bytes that a dictionary of text stands for."""
    if not (pa.types.is_dictionary(column.type) and "string" in str(column.type.value_type)):
        return 0
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(part).as_py() or 0 for part in lengths)


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    return any(getattr(pa.types, f"is_{test}")(kind) for test in (*_NUMBERS, *_TIMES, *_TEXTS))


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"The Parquet file is damaged or cut short: {error}") from error

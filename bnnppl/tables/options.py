"""What a user can say about a file that is ambiguous."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Each setting is the command-line option of the same name. None leaves the matter to the file.

    Attributes:
        encoding: The text encoding.
        sheet: The name of a workbook's sheet.
        header: The line that holds the column names, counted from 1; 0 if there is none.
        decimal: "." or ",".
        dates: The order of day, month and year: "dmy", "mdy" or "ymd".
        missing: Further marks of a missing value.
        ignore: Columns to leave unread.
    """

    encoding: str = "utf-8"
    sheet: str | None = None
    header: int | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()

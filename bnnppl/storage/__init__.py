"""Fits in netCDF files, as plain arrays and settings. docs/file-format.md describes the format."""

from bnnppl.storage.container import check_destination
from bnnppl.storage.loading import load, read_diagnosis, read_schema
from bnnppl.storage.saving import save

__all__ = ["check_destination", "load", "read_diagnosis", "read_schema", "save"]

"""The Pyro front end: a Pyro program is recorded as torch operations and replayed as a NumPyro program.

This is the only package that imports torch or Pyro, and it is itself imported only once the user has loaded Pyro.
"""

from bnnppl.program.pyro.detection import is_pyro
from bnnppl.program.pyro.lowered import Lowered

__all__ = ["Lowered", "is_pyro"]

"""`python -m bnnppl` is the `bnnppl` command."""

import sys

from bnnppl.cli import main

if __name__ == "__main__":
    sys.exit(main())

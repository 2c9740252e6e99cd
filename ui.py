"""`python ui.py` is `genstudio ui`, and takes the same options."""

import sys

from genstudio.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "ui")
    main()

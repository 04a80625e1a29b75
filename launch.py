"""The `siamjax` command, for a checkout: `python launch.py --help`."""

import sys

from siamjax.cli import main

if __name__ == "__main__":
    sys.exit(main())

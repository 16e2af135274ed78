#!/usr/bin/env python3
"""`tf-hrl check`, from a checkout that need not be installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # The checkout, in place of scripts/.
    from tf_hrl.cli.main import main

    sys.exit(main(["check", *sys.argv[1:]]))

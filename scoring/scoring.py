"""The challenge's scoring program. Run it with --help for its flags."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # The package is beside this file in a competition bundle, and one folder up in a clone.
    sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
    from metadelta.cli.programs import scoring

    scoring()

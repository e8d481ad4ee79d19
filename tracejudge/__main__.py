import sys
from pathlib import Path

# `python -m` puts the working directory first, where a user's own worker.py would hide our package of that name.
if Path(sys.path[0]) != Path(__file__).parent.parent and not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))

from tracejudge.cli import main

main()

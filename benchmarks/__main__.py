"""Runs every benchmark, or the named ones, each in its own process.

python -m benchmarks [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

# These are started by a benchmark, in a peer's virtual environment.
PEER_SCRIPTS = ("hooks_driver", "intake_peer")


def main() -> None:
    # Modules without a `__main__` guard are support code.
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    available_names = [
        file.stem for file in files if '"__main__"' in file.read_text() and file.stem not in PEER_SCRIPTS
    ]
    names = [name for argument in sys.argv[1:] for name in argument.split(",")] or available_names
    if unknown_names := [name for name in names if name not in available_names]:
        sys.exit(f"There is no benchmark named {unknown_names[0]!r}. Choose from: {', '.join(available_names)}.")
    failed_names = []
    for name in names:
        print(f"\n== {name} ==", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


main()

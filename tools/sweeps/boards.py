"""Says whether the models that vendors ship fit their boards.

The folder has a subfolder for each board, under that board's name. Nothing is run.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from oprig import Client, OprigError, local_service
from oprig.capture import capture


def describe(client: Client, path: Path, board: str) -> tuple[bool, str]:
    try:
        job, blobs = capture(path, board=board, runner="none", expect={"delegates": "any"})
    except OprigError as error:
        return False, f"refused: {error}"
    result = client.run_captured(job, blobs).result
    assert result is not None
    if not (result.checks.fit and result.memory and result.program):
        return False, result.message
    arena = f", arena {size:,}" if (size := result.program.arena_bytes) else ""
    return True, f"fits: {result.memory.left['sram']:,} bytes of SRAM left{arena}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.boards", description=__doc__)
    parser.add_argument("folder", type=Path)
    paths, fitting = sorted(parser.parse_args(argv).folder.glob("*/*")), 0
    with local_service(workers=1) as url, Client(url) as client:
        for path in paths:
            fits, said = describe(client, path, path.parent.name)
            print(f"{path.parent.name}/{path.name}: {said}", flush=True)
            fitting += fits
    print(f"{fitting} of {len(paths)} fit")
    return int(not paths or fitting < len(paths))


if __name__ == "__main__":
    sys.exit(main())

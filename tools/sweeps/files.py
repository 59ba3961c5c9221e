"""Gives each file in a folder to `oprig run` as its owner keeps it, and says how each ends.

A repeat resumes from the log.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oprig import local_service
from oprig.capture.model_files import NO_MODEL
from oprig.cli.command import Exit

NO_CAUSE = ("error/internal", "error/lab", "unnamed")


def outcome_of(path: Path, server: str) -> dict[str, Any]:
    """A file that names no target is tried on a U55, where any op may stay on the CPU."""
    start = time.monotonic()
    command = [sys.executable, "-m", "oprig", "run", str(path), "--json", f"--server={server}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "name a target" in done.stderr:
        command += ["--target=ethos-u55", "--set=expect.delegates=any"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.stdout:
        result = json.loads(done.stdout)["jobs"][0]["result"]
        ending = "/".join(filter(None, [result["verdict"], result["cause"]]))
        ending += " unchecked" if ending == "pass" and not result["checks"]["numbers"] else ""
        message = result["message"]
    else:
        named = done.returncode == Exit.USAGE and NO_MODEL not in done.stderr
        ending, message = "refused" if named else "unnamed", done.stderr.strip()[-400:]
    return {"ending": ending, "message": message, "seconds": round(time.monotonic() - start, 1)}


def main(argv: Sequence[str] | None = None) -> int:
    """Gives 0 if each file ends in a verdict, or in a message that names the cause."""
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.files", description=__doc__)
    parser.add_argument("folder", type=Path, help="is searched to any depth")
    parser.add_argument("--log", type=Path, default=Path("build/file-sweep.jsonl"))
    options = parser.parse_args(argv)
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with options.log.open("a+") as log, local_service(workers=1) as server:
        log.seek(0)
        rows = {row["file"]: row for row in map(json.loads, log)}
        for path in sorted(filter(Path.is_file, options.folder.rglob("*"))):
            if (name := str(path.relative_to(options.folder))) not in rows:
                rows[name] = {"file": name} | outcome_of(path, server)
                print(json.dumps(rows[name]), file=log, flush=True)
    endings = Counter(row["ending"] for row in rows.values())
    print(", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
    return int(not rows or any(ending in NO_CAUSE for ending in endings))


if __name__ == "__main__":
    sys.exit(main())

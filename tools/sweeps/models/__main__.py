"""Judge whole models, and plant faults in them. Run it again to carry on where it stopped."""

import argparse
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from oprig_workers.internals import shortcuts
from oprig_workers.messages import transcript
from tools.arguments import pattern
from tools.sweeps.models.pretrained import PRETRAINED
from tools.sweeps.models.trials import KINDS, Planted, Row, try_model
from tools.sweeps.models.zoo import ZOO

SETTINGS = (("ethos-u55", "int8"), ("ethos-u85", "int8"), ("ethos-u85", "16a8w"))
LEAST_CAUGHT = 0.98


def report(rows: Sequence[Row]) -> Iterator[str]:
    yield "| Target | Scheme | Models | Outcomes | Layers with a twin |\n|---|---|---|---|---|"
    for target, scheme in SETTINGS:
        own = [row for row in rows if (row.target, row.scheme) == (target, scheme)]
        outcomes = ", ".join(
            f"{n} {word}" for word, n in Counter(r.outcome for r in own).most_common()
        )
        twins = f"{sum(row.twins for row in own)} of {sum(row.layers for row in own)}"
        yield f"| {target} | {scheme} | {len(own)} | {outcomes} | {twins} |"
    yield "\n| Fault | Side | Planted | Stop the run | Change an output | Change none | Located |"
    yield "|---|---|---|---|---|---|---|"
    planted = [fault for row in rows for fault in row.planted]
    for side in ("before Vela", "after Vela"):
        for kind in (*KINDS, "all"):
            some = [
                fault for fault in planted if fault.side == side and kind in (fault.kind, "all")
            ]
            stopping = [fault for fault in some if fault.faults]
            changing = [fault for fault in some if fault.changes]
            rest = [fault for fault in some if not (fault.faults or fault.changes)]
            located = sum(f.caught and f.located for f in some) if side == "before Vela" else ""
            cells = kind, side, len(some), *map(_caught, (stopping, changing, rest)), located
            yield "| " + " | ".join(map(str, cells)) + " |"
    yield ""
    for row in rows:
        if row.outcome != "pass":
            yield f"- {row.model}, {row.target} {row.scheme}: {row.outcome}: {row.message}"
        for fault in filter(_is_missed, row.planted):
            case = f"{row.model}, {row.target} {row.scheme}"
            yield f"- {case}: a fault in a {fault.kind}, {fault.side}, changes an output and passes"


def _caught(faults: Sequence[Planted]) -> str:
    return f"{sum(fault.caught for fault in faults)} caught of {len(faults)}"


def _is_missed(fault: Planted) -> bool:
    return fault.changes and not fault.caught


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.models", description=__doc__)
    add = parser.add_argument
    add(
        "--directory",
        type=Path,
        default=Path("build/model-sweep"),
        help="keeps the work and its log",
    )
    add(
        "--only",
        type=pattern,
        default="",
        metavar="REGEX",
        help="of a model's name, target and scheme",
    )
    add("--faults", type=int, default=3, metavar="N", help="for each program and side of Vela")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    journal = options.directory.resolve() / "rows.jsonl"
    journal.touch()
    rows = list(map(Row.model_validate_json, journal.read_text().splitlines()))
    done = {(row.model, row.target, row.scheme) for row in rows}
    screen = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    transcript.send_to(journal.with_name("log.txt"))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    shortcuts.apply()
    for name, entry in (ZOO | PRETRAINED).items():
        for target, scheme in SETTINGS:
            case = name, target, scheme
            if case not in done and options.only.search(" ".join(case)):
                rows.append(row := try_model(name, entry, target, scheme, options.faults))
                with journal.open("a") as file:
                    print(row.model_dump_json(), file=file)
                print(*case, row.outcome, file=screen)
                shortcuts.forget(everything=True)
    print("\n".join(report(rows)), file=screen)
    changing = [fault for row in rows for fault in row.planted if fault.changes]
    missed = list(filter(_is_missed, changing))
    after_vela = any(fault.side == "after Vela" for fault in missed)
    return int(after_vela or len(missed) > (1 - LEAST_CAUGHT) * len(changing))


if __name__ == "__main__":
    sys.exit(main())

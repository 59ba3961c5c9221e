"""Holds the estimates of speed against Vela, against hardware and against the emulator."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import oprig
from tools.sweeps.speed import kernels, measurements, vela


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: they are as near as the manual says; 1: they are not; 3: nothing was found."""
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.speed", description=__doc__)
    against = parser.add_subparsers(dest="against", required=True)
    with_vela = against.add_parser("vela", help="compile each .tflite in a folder for three NPUs")
    with_vela.add_argument("folder", type=Path)
    with_vela.add_argument(
        "--work", type=Path, default=Path("build/speed"), help="a repeat resumes from this folder"
    )
    published = against.add_parser("published", help="find the measured files in a folder")
    published.add_argument("folder", type=Path)
    against.add_parser("kernels", help="count instructions on the firmware in OPRIG_FIRMWARE_PATH")
    options = parser.parse_args(argv)
    if options.against == "vela":
        return vela.sweep(options.folder, options.work)
    with oprig.local_service(workers=1) as url, oprig.Client(url) as client:
        if options.against == "kernels":
            return kernels.sweep(client)
        return measurements.sweep(options.folder, client)


if __name__ == "__main__":
    sys.exit(main())

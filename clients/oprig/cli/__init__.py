"""Defines the `oprig` command."""

import argparse
import atexit
import gc
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NoReturn

from oprig import __version__
from oprig.cli.command import Exit, Subcommand
from oprig.client.credentials import hide_secrets, hide_tokens
from oprig.errors import InvalidRequest, NotFailing, OprigError, SuiteError, TooLarge
from oprig.spelling import printable

USAGE_ERRORS = (InvalidRequest, NotFailing, SuiteError, TooLarge)
# Here and not with each command, since to load one takes longer than `--help` may.
SUMMARIES = {
    "run": "Run suites or model files, and explain each failure.",
    "doctor": "Say which targets and runners work, and how to fix the rest.",
    "boards": "List the boards that a job can name, with their memory and firmware.",
    "bundle": "Write a job's program, inputs and right outputs for firmware.",
    "tune": "Find the fastest settings with which a model passes its gates.",
    "hunt": "Search a target for miscompiles with generated graphs.",
    "shrink": "Cut a failing job down to its core.",
    "explain": "Name the first node of a failing job that goes wrong, and the stage to blame.",
    "repro": "Write a script and a bug report for a failing job.",
    "faults": "List and search the known faults of ExecuTorch and Vela.",
    "emulate": "Run Corstone firmware on QEMU, with oprig's simulator as the NPU.",
    "board": "Put a real board in the loop: its agent's source, a check, or an emulated one.",
    "serve": "Start the service, with local workers.",
    "worker": "Take jobs from a service, one at a time.",
    "toolchain": "Add, list and remove the toolchains that this machine's workers offer.",
    "token": "Create, list and revoke access tokens.",
    "prune": "Delete old runs, and unused blobs.",
}
GROUP = "oprig.commands"
OWN = [
    EntryPoint("run", "oprig.cli.run:RUN", GROUP),
    EntryPoint("doctor", "oprig.cli.doctor:DOCTOR", GROUP),
    EntryPoint("boards", "oprig.cli.boards:LIST_BOARDS", GROUP),
    EntryPoint("bundle", "oprig.cli.bundle:BUNDLE", GROUP),
    EntryPoint("tune", "oprig.cli.tune:TUNE", GROUP),
    EntryPoint("hunt", "oprig.cli.hunt:HUNT", GROUP),
    EntryPoint("shrink", "oprig.cli.shrink:SHRINK", GROUP),
    EntryPoint("explain", "oprig.cli.explain:EXPLAIN", GROUP),
    EntryPoint("repro", "oprig.cli.repro:REPRO", GROUP),
    EntryPoint("faults", "oprig.cli.faults:FAULTS", GROUP),
]


class _StoreOnce(argparse.Action):
    """argparse would keep the last of two values, and drop the first without a word."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "given twice, with different values; it takes one")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    """Every command uses this parser. It refuses a flag that is empty, or contradicts itself."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in (None, "store"):
            self.register("action", name, _StoreOnce)

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        # Only here is the text still as it was typed: an empty path would come to mean ".".
        if action.option_strings and not arg_string.strip():
            raise argparse.ArgumentError(action, "the value is empty; give one, or leave it out")
        return super()._get_value(action, arg_string)

    def error(self, message: str) -> NoReturn:
        # argparse repeats what it does not understand, and a build's log would keep a secret.
        super().error(" ".join(map(hide_secrets, message.split(" "))))


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="oprig", description="Check PyTorch ops and models on Arm's Ethos-U NPUs."
    )
    parser.add_argument("--version", action="version", version=f"oprig {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, entry in {entry.name: entry for entry in (*OWN, *entry_points(group=GROUP))}.items():
        summary = SUMMARIES.get(name, "")
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen:
            command: Subcommand = entry.load()
            command.add_arguments(subparser)
            subparser.set_defaults(command=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # Otherwise the interpreter walks every object once more on its way out.
    atexit.register(gc.freeze)
    chosen = next((word for word in words if not word.startswith("-")), None)
    # Imports make objects that last, so collecting among them is wasted.
    gc.disable()
    try:
        parser = build_parser(chosen)
    finally:
        gc.enable()
    arguments, stray = parser.parse_known_args(words)
    if stray:
        # The value of a misspelt flag may be a secret of any form.
        flags = [word.partition("=")[0] for word in stray if word.startswith("--")]
        parser.error(f"unrecognized arguments: {' '.join(flags or stray)}")
    command: Subcommand = arguments.command
    try:
        return command.run(arguments)
    except OprigError as error:
        for line in str(error).split("\n"):
            print(f"oprig: {printable(hide_tokens(line))}", file=sys.stderr)
        return Exit.USAGE if isinstance(error, USAGE_ERRORS) else Exit.NO_VERDICT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        # Python would exit with 1, which says that the thing under test is wrong.
        traceback.print_exc()
        return Exit.NO_VERDICT

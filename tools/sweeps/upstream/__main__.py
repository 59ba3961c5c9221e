"""Run ExecuTorch's U55 and U85 op tests on oprig. Run it again to carry on where it stopped."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from oprig import local_service
from oprig.cli.command import Exit
from oprig.settings import SERVER, whole_number
from tools.arguments import pattern
from tools.sweeps.upstream import table
from tools.sweeps.upstream.journal import Journal


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.sweeps.upstream", description=__doc__)
    add = parser.add_argument
    add("--directory", type=Path, default=Path("build/upstream-sweep"), help="keeps all the work")
    add("--server", default=SERVER.read(), help="instead of a private service")
    add("--file", action="append", default=[], help="only this file of tests, as test_add.py")
    add("--tests", type=Path, metavar="DIR", help="a folder to sweep in place of the wheel's")
    add("--redo", type=pattern, metavar="REGEX", help="run again what matches, as '^error: '")
    meaning = "check one pass in N without the shortcuts; 0 takes no shortcut at all"
    add("--audit-every", type=whole_number(0), default=40, metavar="N", help=meaning)
    add("--cpu-limit", type=whole_number(1), default=1800, metavar="SECONDS", help="for one test")
    add("--table-only", action="store_true", help="run nothing")
    return parser.parse_args(argv)


def sweep(journal: Journal, options: argparse.Namespace) -> bool:
    """Say whether pytest got as far as the tests."""
    # It loads the toolchain, which the table has no need of.
    from tools.sweeps.upstream.sweep import Sweep, run, upstream_tests

    plugin = Sweep(journal, options.audit_every, options.cpu_limit, options.redo)
    with nullcontext(options.server) if options.server else local_service(workers=1) as server:
        run(plugin, server, (options.tests or upstream_tests()).resolve(), options.file)
    return plugin.started


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    journal = Journal(options.directory.resolve())
    journal.directory.mkdir(parents=True, exist_ok=True)
    if not options.table_only and not sweep(journal, options):
        return Exit.USAGE
    tally = table.Tally.of(journal, table.load_causes())
    text = table.markdown(tally)
    (journal.directory / "table.md").write_text(text)
    print(text)
    if tally.faults:
        return Exit.FAILURE
    return Exit.OK if tally.complete else Exit.NO_VERDICT


if __name__ == "__main__":
    sys.exit(main())

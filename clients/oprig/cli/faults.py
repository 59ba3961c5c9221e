"""`oprig faults` prints and searches the known faults of ExecuTorch and Vela."""

import argparse

from oprig.cli.command import Exit, Subcommand
from oprig.cli.text import Terminal
from oprig.diagnosis.catalogue import CatalogueEntry, faults

SYMPTOMS = {
    "mismatch": "wrong numbers",
    "quantization": "wrong numbers",
    "run": "run-time fault",
    "compile": "crash",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "list only the faults that have each of these: an op, a tool, a version, any text"
    parser.add_argument("words", nargs="*", metavar="WORD", help=meaning)


def _row(fault: CatalogueEntry) -> list[str]:
    symptom = SYMPTOMS.get(fault.cause or "", "varies")
    assert fault.job.xfail is not None
    seen = fault.job.labels["seen"]
    for tool, versions in (fault.job.xfail.versions or {}).items():
        if tool != seen.split()[0]:
            seen += f", with {tool}{versions}"
    return [fault.name, symptom, seen, fault.fixed_in or "", fault.summary]


def _has(fault: CatalogueEntry, word: str) -> bool:
    name, symptom, seen, _, summary = _row(fault)
    ops = [op for node in fault.pattern for op in node.ops]
    own_ops = [node.op for node in fault.nodes]
    says = fault.job.labels.get("says", "")
    texts = [name, symptom, seen, summary, says, *ops, *own_ops]
    return any(word.casefold() in text.casefold() for text in texts)


def run(arguments: argparse.Namespace) -> int:
    found = [fault for fault in faults() if all(_has(fault, word) for word in arguments.words)]
    terminal = Terminal()
    if found:
        header = ["Fault", "Shows as", "Seen in", "Fixed in", "What goes wrong"]
        terminal.table(header, map(_row, found))
    terminal.line(f"{len(found)} of {len(faults())} known faults")
    return Exit.OK


FAULTS = Subcommand(add_arguments, run)

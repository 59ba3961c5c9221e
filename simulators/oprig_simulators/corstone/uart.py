"""Reads from an FVP's log whether all went well, or who has to act."""

import re
import signal
from dataclasses import dataclass
from typing import NamedTuple

from oprig_simulators.errors import Broken, Exhausted, Fault, SimulatorError, TimedOut, Unsupported


class MissingKernel(SimulatorError):
    """The firmware was built without a CPU kernel that the program calls."""


# The emulator begins its own lines with this.
EMULATOR = "oprig emulate"
CLOSING_LINE = "Program complete, exiting."
_NO_NPU = r"Failed to initialize (?:Ethos-U|NPU)"
LAST_WORDS = re.compile(rf"{re.escape(CLOSING_LINE)}|Hard fault|assert failed|{_NO_NPU}")

_FIRMWARE_LINE = re.compile(r"\b[IEF] \[executorch:")
_TIME_LIMIT = "CPU time has been exceeded"
_COMPLAINT = re.compile(
    r"^(?:[EF](?: \[executorch:[^\]]*\]|:) *|(?=\[critical\]|.*Hard fault|.*Assertion))(.*)", re.M
)
# Fast mode has no timing adapters, and the firmware says so as if it were an error.
_HARMLESS = re.compile(r"Failed to initialize timing-adapter|Timing adapter has no effect")

# Lines that settle the cause. One failure sets off others, so the first row that matches counts.
_CAUSES: tuple[tuple[str, type[SimulatorError], str], ...] = (
    (
        r"(NPU (?:config|arch) mismatch.*)",
        Broken,
        "the FVP's NPU is not the one that was asked for: {}",
    ),
    (
        r"(Could not open (?:output )?file.*|Failed to (?:write|read) whole.*|Not right number.*)",
        Broken,
        "semihosting does not work: {}",
    ),
    (
        rf"({_NO_NPU}.*|ethosu_reserve_driver\w* failed)",
        Broken,
        "the firmware cannot reach the NPU: {}",
    ),
    # A C library without `%z` prints "zd" or "zu" for a size, and garbles what follows it.
    (r"kernel '(\S+)' not found", MissingKernel, "the firmware has no kernel {}"),
    (
        r"Missing operator: (?:\[\d+\] )?([^\s\[]\S*)",
        MissingKernel,
        "the firmware has no kernel {}",
    ),
    (
        r"(?s)(\d+)B available.*Failed to allocate scratch buffer of (\d+) bytes",
        Exhausted,
        "the program needs {1} bytes of scratch memory, but the firmware has {0}",
    ),
    (
        r"Failed to allocate scratch buffer of (\d+) bytes",
        Exhausted,
        "the program needs {} bytes of scratch memory, which is more than the firmware has",
    ),
    (
        r"Memory allocation failed: (\d+)B requested.*?(\d+)B available",
        Exhausted,
        "a memory pool of the firmware is exhausted: {} bytes were requested, and {} are left",
    ),
    (
        r"Failed to allocate scratch buffer of zu bytes",
        Exhausted,
        "the program needs more scratch memory than the firmware has",
    ),
    (
        r"Memory allocation failed: zuB requested",
        Exhausted,
        "a memory pool of the firmware is exhausted",
    ),
    (
        r"(Program loading failed.*|Malformed vela_bin_stream.*|Backend \w+ is not registered.*)",
        Broken,
        "the firmware cannot load the program, and may be from another release of ExecuTorch: {}",
    ),
    (
        r"(Wrong number of inputs.*|input size .* mismatch.*)",
        Broken,
        "the firmware does not take the inputs as they were written: {}",
    ),
    (r"Ethos-U invocation failed error \((.*)\)", Fault, "the NPU stopped with error {}"),
    (rf"(?m)^{EMULATOR}: unsupported: (.*)", Unsupported, "{}"),
    (rf"(?m)^{EMULATOR}: error: (.*)", Broken, "the emulator cannot run the firmware: {}"),
)


@dataclass(frozen=True)
class Counters:
    """Holds the NPU's performance counters, summed over a program's delegates."""

    cycles: int
    """The NPU was active for this many cycles."""
    events: dict[str, int]


class Instructions(NamedTuple):
    """Only the emulator counts the CPU's instructions."""

    whole: int | None = None
    inference: int | None = None


def check(log: str, status: int | None) -> None:
    """Raises unless the program ran cleanly to its end. `status` is None for a stopped FVP.

    An FVP's exit codes are not documented, so no success is read from one.
    """
    for pattern, error, sentence in _CAUSES:
        if found := re.search(pattern, log):
            raise error(sentence.format(*map(_readable, found.groups())))
    diagnosis = re.search(rf"(?m)^{EMULATOR}: (fault|timeout): (.*)", log)
    complaints = [line for line in _COMPLAINT.findall(log) if not _HARMLESS.search(line)]
    if diagnosis and not _FIRMWARE_LINE.search(log):
        raise Broken(f"the firmware fails before it has started: {diagnosis[2]}")
    if diagnosis and diagnosis[1] == "fault":
        complaints.insert(0, diagnosis[2])
    if not _FIRMWARE_LINE.search(log):
        said = complaints[:1] or log.strip().splitlines()[-1:] or ["it printed nothing"]
        raise Broken(f"the FVP {_ending(status)} before the firmware started: {said[0].strip()}")
    if complaints:
        reason = "; ".join(list(dict.fromkeys(complaints))[:3])
        if CLOSING_LINE in log:
            raise Broken(f"the firmware ran to its end, but its outputs are in doubt: {reason}")
        raise Fault(f"the firmware fails: {reason}")
    if CLOSING_LINE in log:
        return
    if diagnosis:
        raise TimedOut(diagnosis[2])
    if status is None or _TIME_LIMIT in log:
        raise TimedOut("the program was still running on the FVP when its time was up")
    raise Broken(f"the FVP {_ending(status)} before the firmware had finished")


def counters(log: str) -> Counters | None:
    cycles = re.search(r"ethosu_pmu_cycle_cntr *: *(\d+)", log)
    if cycles is None:
        return None
    # Without `%z`, the firmware prints "cntrzd" and then the counter's index, and never its value.
    counts = map(int, re.findall(r"ethosu_pmu_cntr\d+ *: *(\d+)", log))
    legend = re.search(r"Ethos-U PMU Events:\[(.*?)\]", log)
    names = re.findall(r"ETHOSU_PMU_(\w+)", legend[1]) if legend else []
    return Counters(int(cycles[1]), dict(zip(names, counts, strict=False)))


def instructions(log: str) -> Instructions:
    if not (whole := re.search(rf"(?m)^{EMULATOR}: ran: (\d+)?", log)):
        return Instructions()
    # The firmware reads the CPU's cycle counter, which counts instructions on the emulator.
    inference = re.search(r"Inference runtime: (\d+) CPU cycles", log)
    return Instructions(*(int(one[1]) if one and one[1] else None for one in (whole, inference)))


def _readable(text: str) -> str:
    return f"{int(text):,}" if text.isdecimal() else text


def _ending(status: int | None) -> str:
    if status is None:
        return "ran out of time"
    return f"died ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"

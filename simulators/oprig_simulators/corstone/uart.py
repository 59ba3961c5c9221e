"""Reads from an FVP's log whether all went well, or who has to act."""

import re
import signal
from dataclasses import dataclass

from oprig_simulators.errors import Broken, Exhausted, Fault, SimulatorError, TimedOut


class MissingKernel(SimulatorError):
    """The firmware was built without a CPU kernel that the program calls."""


# The emulator begins its own lines with this.
EMULATOR = "oprig emulate"
CLOSING_LINE = "Program complete, exiting."
LAST_WORDS = re.compile(rf"{re.escape(CLOSING_LINE)}|Hard fault|assert failed")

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
        r"(Failed to initialize Ethos-U.*|ethosu_reserve_driver\w* failed)",
        Broken,
        "the firmware cannot reach the NPU: {}",
    ),
    (r"Missing operator: (?:\[\d+\] )?(\S+)", MissingKernel, "the firmware has no kernel {}"),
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
)


@dataclass(frozen=True)
class Counters:
    """Holds the NPU's performance counters, summed over a program's delegates."""

    cycles: int
    """The NPU was active for this many cycles."""
    events: dict[str, int]


def check(log: str, status: int | None) -> None:
    """Raises unless the program ran cleanly to its end. `status` is None for a stopped FVP.

    An FVP's exit codes are not documented, so no success is read from one.
    """
    for pattern, error, sentence in _CAUSES:
        if found := re.search(pattern, log):
            raise error(sentence.format(*map(_readable, found.groups())))
    complaints = [line for line in _COMPLAINT.findall(log) if not _HARMLESS.search(line)]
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
    if status is None or _TIME_LIMIT in log:
        raise TimedOut("the program was still running on the FVP when its time was up")
    raise Broken(f"the FVP {_ending(status)} before the firmware had finished")


def counters(log: str) -> Counters | None:
    cycles = re.search(r"ethosu_pmu_cycle_cntr *: *(\d+)", log)
    if cycles is None:
        return None
    counts = map(int, re.findall(r"ethosu_pmu_cntr\d+ *: *(\d+)", log))
    legend = re.search(r"Ethos-U PMU Events:\[(.*?)\]", log)
    names = re.findall(r"ETHOSU_PMU_(\w+)", legend[1]) if legend else []
    return Counters(int(cycles[1]), dict(zip(names, counts, strict=False)))


def _readable(text: str) -> str:
    return f"{int(text):,}" if text.isdecimal() else text


def _ending(status: int | None) -> str:
    if status is None:
        return "ran out of time"
    return f"died ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"

"""Reads the parameters of an FVP's command line, which are given as `-C name=value`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# The Corstone-320 has the Corstone-300's parameters under other prefixes.
_PREFIX = re.compile(r"^(?:mps[34]_board\.)?(?:subsystem\.)?(?:iotss3_systemcontrol\.)?")
_UNDERSTOOD = {
    "ethosu.num_macs": "macs",
    "cpu0.semihosting-cwd": "folder",
    "cpu0.semihosting-cmd_line": "command_line",
    "cpu0.INITSVTOR": "vector_table",
    "INITSVTOR_RST": "vector_table",
    "uart0.out_file": "out_file",
    "uart0.in_file": "in_file",
    "uart0.shutdown_on_eot": "shutdown_on_eot",
    "uart0.shutdown_tag": "shutdown_tag",
}
# These ask for what is so anyway, or concern windows and terminals, of which there are none.
_WITHOUT_EFFECT = re.compile(
    r"(?:visualisation|vis_hdlcd|telnetterminal\d)\..*|uart0\.unbuffered_output=.*"
    r"|ethosu\.extra_args=(?:--fast)?|cpu0\.semihosting-enable=(?:1|true)"
    r"|cpu0\.semihosting-(?:stack|heap)_(?:base|limit)=0(?:x0+)?"
)


class Parameters(NamedTuple):
    values: dict[str, str]
    ignored: list[str]
    is_corstone_320: bool


def read(given: Sequence[str]) -> Parameters:
    values, ignored = {}, []
    for parameter in given:
        name, _, value = _PREFIX.sub("", parameter).partition("=")
        # Scripts quote values for the FVP itself, which takes the quotes off.
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if name in _UNDERSTOOD:
            values[_UNDERSTOOD[name]] = value
        elif not _WITHOUT_EFFECT.fullmatch(f"{name}={value}"):
            ignored.append(parameter)
    return Parameters(values, ignored, any(one.startswith("mps4_board.") for one in given))

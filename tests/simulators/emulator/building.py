"""Builds firmware of our own with Arm's GCC, and runs it as `oprig emulate` would."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from oprig.cli import main

FIRMWARE = Path(__file__).with_name("firmware")
FLAGS = ("-mcpu=cortex-m55", "-mfloat-abi=hard", "-Os", "--specs=rdimon.specs", "-Wl,--nmagic")


def build(elf, source, *flags, boot=0x1000_0000):
    """`source` is C, and has the board's header."""
    elf.parent.mkdir(parents=True, exist_ok=True)
    (own := elf.with_suffix(".c")).write_text(source)
    command = ["arm-none-eabi-gcc", *FLAGS, f"-I{FIRMWARE}", f"-Wl,--defsym=BOOT={boot}"]
    command += ["-T", FIRMWARE / "board.ld", FIRMWARE / "board.c", own, *flags, "-o", elf]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return elf


def cases(elf, bodies, before="", *flags, **options):
    """Builds one firmware for many tests. Its argument is the name of the function to call."""
    lines = ['#include "board.h"', before]
    lines += [
        f"__attribute__((noipa)) int {name}(char **argv) {{\n{body}\nreturn 0;\n}}"
        for name, body in bodies.items()
    ]
    calls = (f'if (!strcmp(argv[1], "{name}")) exit({name}(argv + 2));' for name in bodies)
    lines += ["int main(int argc, char **argv) {", *calls, "return 99;", "}"]
    return build(elf, "\n".join(lines), *flags, **options)


def calling(*words):
    return "-C", f"cpu0.semihosting-cmd_line='firmware {' '.join(map(str, words))}'"


def c_array(name, data, place="IN_DDR"):
    return f"uint8_t {name}[] {place} = {{{','.join(map(str, data or b'0'))}}};\n"


@dataclass
class Ran:
    status: int
    out: bytes
    said: str


def emulate(capture, *words):
    status = main(["emulate", *map(str, words)])
    out, said = capture.readouterr()
    return Ran(status, out, said.decode())

"""Each kind of fault of the CPU, a hang, and files that are no firmware."""

import random
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from oprig_simulators.emulator.elf import Elf
from oprig_simulators.emulator.platforms import CORSTONE_300
from oprig_simulators.errors import BadFirmware
from tests.simulators.emulator.building import build, calling, cases

BEFORE = r"""
static volatile int recovers, zero;
static void (*moved[80])(void) __attribute__((aligned(512)));

__attribute__((noipa)) int recurse(int depth) {
    volatile char frame[200] = {depth};
    return recurse(depth + 1) + frame[0];
}
__attribute__((noipa)) void other_handler(void) {
    for (;;) zero = 0;
}
/* It turns the trap for a division by zero off, so that the division can be tried again. */
void usage_fault(void) {
    if (!recovers) exit(0);
    WORD(0xE000ED14) &= ~16;
}
#define DIVIDE WORD(0xE000ED14) |= 16; __asm volatile("isb; udiv %0, %0, %0" : "+r"(zero));
#define ENABLE_USAGE_FAULT WORD(0xE000ED24) |= 1 << 18;
"""
FAULTS = {
    "bus": (
        "return WORD(0x24000000);",
        r"hard fault: a bus error \(PRECISERR\) at address 0x24000000, where the Corstone-300 has "
        r"no memory; the PC is 0x\w+ in bus, and LR 0x\w+ in main",
    ),
    "undefined": ("__builtin_trap();", r"an undefined instruction .* in undefined"),
    "null": (
        "return 1 + ((int (*)(void))zero)();",
        r"null pointer \(INVSTATE\); the PC is 0x00000000, and LR 0x\w+ in null",
    ),
    "unaligned": (
        '__asm volatile("ldrd r0, r1, [%0]" :: "r"(0x30000002) : "r0", "r1");',
        r"an unaligned access .* in unaligned",
    ),
    "divide": ("DIVIDE", r"hard fault: a division by zero .* in divide"),
    "overflow": ("return recurse(0);", r"a stack overflow .* in recurse"),
    "full_stack": (
        '__asm volatile("1: push {%0}; b 1b" :: "r"(recurse));',
        r"stack pointer is 0x30070000, and the PC was not saved; .* in recurse",
    ),
    "unhandled": (
        "WORD(0xE000ED24) |= 1 << 17; return WORD(0x24000000);",
        r"bus fault: a bus error .* in unhandled",
    ),
    "no_fpu": (
        'WORD(0xE000ED88) = 0; __asm volatile("isb; vmov s0, r0");',
        r"has the FPU off .* in no_fpu",
    ),
    "protected": (
        """WORD(0xE000ED9C) = 0x31000000 | 7; WORD(0xE000EDA0) = 0x31000000 | 1;
        WORD(0xE000ED94) = 5; __asm volatile("isb"); WORD(0x31000004) = 1;""",
        r"the MPU forbids \(DACCVIOL\) at address 0x31000004, in SRAM; .* in protected",
    ),
    "in_a_thread": (
        '__asm volatile("msr psp, %0; msr control, %1; isb; udf 0" :: "r"(0x30060000), "r"(2));',
        r"an undefined instruction .* in in_a_thread",
    ),
    "relocated": (
        """memcpy(moved, (void *)0x10000000, sizeof moved); WORD(0xE000ED08) = (uint32_t)moved;
        WORD(moved + 3) = (uint32_t)other_handler; __builtin_trap();""",
        r"hard fault: an undefined instruction .* in relocated",
    ),
    "handled": ("ENABLE_USAGE_FAULT DIVIDE", r"usage fault: a division by zero .* in handled"),
    "lockup": ('__asm volatile("cpsid f; udf 0");', r"lockup: .* in lockup"),
    "interrupt": (
        "WORD(0xE000E100) = 8; WORD(0xE000E200) = 8; for (;;) {}",
        r"does not expect; the PC is 0x\w+ in \w+, in the handler of interrupt 3",
    ),
    "past_sram": (
        "WORD(0x311FFFFC) = 1; WORD(0x31200010) = 1;",
        r"at address 0x31200010, past the 2 MiB of SRAM of the Corstone-300; .* in past_sram",
    ),
    "past_bram": ("return WORD(0x01100000);", r"0x01100000, past the 1 MiB of BRAM"),
}
BODIES = {name: body for name, (body, _) in FAULTS.items()} | {
    "recovered": "recovers = 1; ENABLE_USAGE_FAULT DIVIDE return 6;",
    "recovered_to_eot": r'recovers = 1; ENABLE_USAGE_FAULT DIVIDE for (send("\4");;) {}',
    "spin": "for (;;) {}",
    "sleep_on": 'for (;;) __asm("wfi");',
    "poll_npu": "while (!WORD(NPU_BASE + 4)) {}",
    "poll_host": 'for (;;) fopen("nothing", "r");',
}


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("faults") / "firmware.elf", BODIES, BEFORE)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_its_cause_and_its_place(emulate, elf, name):
    ran = emulate(elf, *calling(name))
    assert ran.status == 1
    assert re.fullmatch(f"oprig emulate: fault: .*{FAULTS[name][1]}.*\n", ran.said), ran.said


def test_without_symbols_the_address_is_still_given(emulate, elf, tmp_path):
    named = re.search(r"the PC is (\w+)", emulate(elf, *calling("bus")).said)[1]
    subprocess.run(["arm-none-eabi-strip", shutil.copy(elf, tmp_path)], check=True)
    assert f"the PC is {named}, and" in emulate(elf.name, *calling("bus")).said


@pytest.mark.parametrize(("name", "status"), [("recovered", 6), ("recovered_to_eot", 0)])
def test_firmware_may_recover_from_a_fault_that_it_has_enabled(emulate, elf, name, status):
    ran = emulate(elf, *calling(name))
    assert (ran.status, ran.said) == (status, "")


@pytest.mark.parametrize("name", ["spin", "sleep_on", "poll_npu", "poll_host"])
def test_a_hang_ends_at_the_time_limit(emulate, elf, name):
    ran = emulate(elf, "--timelimit", 0.3, *calling(name))
    assert ran.status == 1
    assert "timeout: the firmware was still running at the time limit of 0.3 s; the PC" in ran.said


def patched(elf, at, data):
    whole = elf.read_bytes()
    return whole[:at] + data + whole[at + len(data) :]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda elf: b"", "is not an ELF file: it is empty"),
        (lambda elf: b":020000041000EA", "is not an ELF file: it begins with b':0200000'"),
        (lambda elf: patched(elf, 18, b"\xf3\0"), "is for another machine (RISC-V, 32-bit)"),
        (lambda elf: patched(elf, 16, b"\1\0"), "is an object file or a library"),
        (lambda elf: elf.read_bytes()[:3000], "is a damaged ELF file"),
    ],
)
def test_a_file_that_is_no_firmware_is_refused(emulate, elf, tmp_path, make, cause):
    (tmp_path / "file").write_bytes(make(elf))
    ran = emulate("file")
    assert (ran.status, f"error: file {cause}" in ran.said) == (2, True), ran.said


def test_so_is_a_program_of_this_machine_and_no_file_at_all(emulate):
    assert re.search("for another machine|not an ELF", emulate(sys.executable).said)
    assert "there is no gone.elf" in emulate("gone.elf").said


@pytest.mark.parametrize(
    ("boot", "target", "status", "cause"),
    [
        (0x0800_0000, "u55", 2, "has contents at 0x08000000, where the Corstone-300 has no memory"),
        (0x110F_FF00, "u55", 2, "has contents at 0x11100000, past the 1 MiB of BRAM"),
        (0x1100_0000, "u55", 2, "has no vector table at 0x10000000"),
        (0x1200_0000, "u85", 3, "where the Corstone-320 has memory and QEMU has none"),
    ],
)
def test_firmware_must_fit_the_board(emulate, tmp_path, boot, target, status, cause):
    ran = emulate(build(tmp_path / "a.elf", "int main(void) {}", boot=boot), "--target", target)
    assert (ran.status, cause in ran.said) == (status, True), ran.said


def test_no_damage_gets_past_the_reader(elf, tmp_path):
    rng, whole, path = random.Random(0), elf.read_bytes(), tmp_path / "damaged"
    refused = 0
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(rng.randrange(1, 6)):
            data[rng.choice([rng.randrange(4, 200), -rng.randrange(1, 600)])] = rng.randrange(256)
        path.write_bytes(data)
        refused += 1
        with suppress(BadFirmware):
            Elf(path).check_fit(CORSTONE_300)
            refused -= 1
    assert 0 < refused < 100

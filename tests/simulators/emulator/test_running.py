"""The UART, the exit status, the count of instructions, devices' registers, and command lines."""

import re
import shutil
import socket
import subprocess

import pytest

from oprig_simulators.emulator.emulation import Setup, emulate
from oprig_simulators.emulator.uart import Shutdown
from oprig_simulators.ethosu.npu import NPUS
from tests.simulators.emulator.building import calling, cases

BEFORE = r"""
__attribute__((naked, noipa)) int host(int operation, const void *block) {
    __asm("bkpt 0xab; bx lr");
}
/* QEMU's own memory is the reference for the registers that we model. */
#define BOTH(code) \
    for (int device = 0; device < 2; device++) { \
        static uint32_t memory[16]; \
        volatile uint32_t *words = device ? (uint32_t *)(NPU_BASE + 0x80) : memory; \
        for (int i = 0; i < 16; i++) words[i] = 0x8192A3B4 * (i + 1); \
        register uint32_t r0 __asm("r0") = (uint32_t)(words + 8), r1 __asm("r1") = 2, \
            r2 __asm("r2") = 0x1234F6F8, r3 __asm("r3") = 0xFEDCBA98; \
        __asm volatile(code : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3) :: "memory", "cc"); \
        uint32_t sum = r0 - (uint32_t)words + 3 * r1 + 5 * r2 + 7 * r3; \
        for (int i = 0; i < 16; i++) sum = sum * 31 + words[i]; \
        printf("%08lx%c", sum, device ? '\n' : ' '); \
    }
"""
ACCESSES = [
    *(
        f"{name} r2, {operand}"
        for name in ("ldr", "ldrb", "ldrsb", "ldrh", "ldrsh", "str", "strb", "strh")
        for operand in ("[r0, #-4]!", "[r0], #-8", "[r0, r1, lsl #2]")
    ),
    *(f"{name} r2, [r0, r1]" for name in ("ldrsb", "ldrsh", "strh")),
    *("ldrb r2, [r0, #3]", "str.w r2, [r0, #12]"),
    *(f"{name} r2, r3, {at}" for name in ("ldrd", "strd") for at in ("[r0, #-8]!", "[r0], #-16")),
    *(f"{name} r0!, {{r1-r3}}" for name in ("ldm", "stm", "ldmdb", "stmdb")),
    *("ldm.w r0, {r2, r3}", "lda r2, [r0]", "stl r2, [r0]"),
    "cmp r1, #2; itete eq; ldreq r2, [r0]; movne r2, #1; streq r3, [r0]; movne r3, #1",
]
BODIES = {
    "status": 'send("by UART, "); printf("by semihosting"); return atoi(argv[0]);',
    "eot": r'WORD(UART_CONTROL) = 0; send("done\4more"); if (argv[0]) return 7; for (;;) {}',
    "count": """
        uint32_t turns = atoi(argv[0]), block[] = {0x20026, 5};
        __asm volatile("1: ldr r1, [%1]; subs %0, #1; bne 1b"
                       : "+r"(turns) : "r"(NPU_BASE) : "r1", "cc");
        if (argv[1]) for (send("\\4");;) {}
        for (int i = 0; i < 3; i++) host(4, "x");
        host(0x20, block);
    """,
    "accesses": "\n".join(f'BOTH("{code}")' for code in ACCESSES),
    "vector": '__asm volatile("vldrw.u32 q0, [%0]" :: "r"(NPU_BASE));',
    "identify": 'printf("%08lx", WORD(NPU_BASE + 0x28));',
    "peek": 'printf("%s", (char *)strtoul(argv[0], 0, 0));',
    "echo": """
        WORD(UART_CONTROL) = 3;
        for (char text[2] = {0};; send(text)) {
            while (!(WORD(UART_STATE) & 2)) {}
            text[0] = WORD(UART_BASE) ^ 32;
        }
    """,
}


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("with, a comma") / "firmware.elf", BODIES, BEFORE)


@pytest.mark.parametrize("status", [0, 42])
def test_it_prints_in_order_and_exits_with_the_firmwares_status(emulate, elf, status):
    ran = emulate(elf, *calling("status", status))
    assert (ran.status, ran.out, ran.said) == (status, b"by UART, by semihosting", "")


def test_stripped_firmware_runs(emulate, elf, tmp_path):
    subprocess.run(["arm-none-eabi-strip", shutil.copy(elf, tmp_path)], check=True)
    assert emulate(elf.name, *calling("status", 5)).status == 5


def test_an_eot_ends_the_run_though_the_uart_is_off(emulate, elf):
    ran = emulate(elf, *calling("eot"))
    assert (ran.status, ran.out) == (0, b"done")
    ran = emulate(elf, *calling("eot", "on"), "-C", "mps3_board.uart0.shutdown_on_eot=0")
    assert (ran.status, ran.out) == (7, b"done\4more")


@pytest.mark.parametrize(("ending", "status"), [("", 5), ("eot", 0)])
def test_instructions_are_counted_exactly(emulate, elf, ending, status):
    runs = [emulate(elf, "--stat", *calling("count", turns, ending)) for turns in (100, 100, 350)]
    counts = [int(re.search(r"ran: (\d+) instructions", ran.said)[1]) for ran in runs]
    assert [count - counts[0] for count in counts] == [0, 0, 3 * 250]
    assert {ran.status for ran in runs} == {status}


def test_a_register_takes_each_load_and_store_as_memory_does(emulate, elf):
    lines = emulate(elf, *calling("accesses")).out.splitlines()
    sums = dict(zip(ACCESSES, map(bytes.split, lines), strict=True))
    assert [code for code, (memory, device) in sums.items() if memory != device] == []


def test_an_access_that_we_cannot_do_is_unsupported(emulate, elf):
    ran = emulate(elf, *calling("vector"))
    assert ran.status == 3
    assert re.search(r"unsupported: the instruction at 0x\w+ in vector", ran.said)


def test_it_takes_an_fvps_command_line(emulate, elf, tmp_path):
    (tmp_path / "flash").write_bytes(b"from flash\0")
    (tmp_path / "parameters").write_text("# For CI\nethosu.num_macs = 32\n")
    usual = [
        *("-C", "mps3_board.visualisation.disable-visualisation=1"),
        *("-C", "mps3_board.telnetterminal0.start_telnet=0"),
        *("-C", "mps3_board.uart0.out_file='-'", "-C", "ethosu.extra_args='--fast'"),
        *("-C", "cpu0.semihosting-enable=1", "-C", "cpu0.semihosting-stack_base=0"),
        *("--timelimit", 60, "-a", f"cpu0={elf}"),
    ]
    ran = emulate(*usual, "-f", "parameters", *calling("identify"))
    assert (ran.status, ran.out, ran.said) == (0, b"00001005", "")
    ran = emulate(*usual, "--target", "u65", "-C", "ethosu.num_macs=512", *calling("identify"))
    assert ran.out == b"10006009"
    ran = emulate(*usual, "--data", "flash@0x38000000", *calling("peek", "0x38000000"))
    assert ran.out == b"from flash"
    ran = emulate(elf, "-C", "mps3_board.uart0.out_file=log", "-C", "cpu0.FPU=0", *calling("eot"))
    assert (ran.out, (tmp_path / "log").read_text()) == (b"", "done")
    assert "cpu0.FPU=0 has no effect" in ran.said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-C", "ethosu.num_macs=100"], "there is no ethos-u55-100"),
        (["-C", "ethosu.num_macs=many"], "'many' is not a number"),
        (["-C", "cpu0.semihosting-cwd=nowhere"], "not a folder"),
        (["--data", "nothing@0x70000000"], "names no file"),
        (["-a", "another.elf"], "name one firmware"),
    ],
)
def test_a_bad_command_line_is_refused(emulate, elf, words, cause):
    ran = emulate(elf, *words)
    assert (ran.status, cause in ran.said) == (2, True), ran.said


def test_the_uart_can_be_a_socket(elf, tmp_path):
    ours, theirs = socket.socketpair()
    received = bytearray()

    class OnSocket:
        fileno = theirs.fileno

        def read(self):
            return theirs.recv(100)

        def write(self, data):
            received.extend(data)
            if received == b"ABC":
                ours.sendall(b"Def")
            if len(received) == 6:
                raise Shutdown

    with ours, theirs:
        ours.sendall(b"abc")
        setup = Setup(
            firmware=elf,
            npu=NPUS[0x1807],
            uart=OnSocket(),
            console=print,
            folder=tmp_path,
            time_limit_s=60,
            command_line="firmware echo",
        )
        assert emulate(setup).status == 0
    assert received == b"ABCdEF"

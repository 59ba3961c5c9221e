"""A bundle's self-test, built for the host and for a Cortex-M55, and run on both."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from tflite_micro import runtime

from oprig.bundles import bundle_files
from oprig.bundles.contents import Contents
from oprig.bundles.kernels import kernel_selection, op_resolver
from oprig.bundles.vectors import Bundled, Vector, choose, in_memory
from oprig.cli import main
from oprig.errors import SuiteError
from oprig.job.boards import Board
from oprig.protocol.programs import MemoryPart, PortSummary, ProgramSummary
from tests.workers import tflite_models as models

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow", "-Wundef"]
STRICT += ["-Wdouble-promotion", "-Wcast-qual", "-O2"]
M55 = ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=soft", "-std=c99", *STRICT]
BOARD = Board(target="u55", sram_bytes=1, program_section="npu_rom", external_section="npu_ospi")
# The model adds 1. Each mode but the first is a fault that firmware may have.
FIRMWARE = """
#include <string.h>
#include "a_self_test.h"
#include "b_self_test.h"
enum { RIGHT, ONE_WRONG, IDLE, STALE, BROKEN };
static int add_one(void *mode, const void *const in[], void *const out[], int reset) {
    static int8_t tensor[A_OUTPUT0_LENGTH];
    const int8_t *x = (const int8_t *)in[0];
    const int is = *(int *)mode;
    (void)reset;
    if (is == IDLE || is == BROKEN) return is == BROKEN;
    if (is != STALE || in[0] == a_input0)
        for (int n = 0; n < A_OUTPUT0_LENGTH; n++) tensor[n] = (int8_t)(x[n] + 1);
    if (is == ONE_WRONG && x[0] == -20) tensor[2]++;
    memcpy(out[0], tensor, a_output_sizes[0]);
    return 0;
}
static int run(void (*print)(const char *)) {
    int mode = RIGHT, failed = b_self_test(add_one, &mode, print);
    for (; mode <= BROKEN; mode++) failed = 10 * failed + a_self_test(add_one, &mode, print);
    return failed != 1323;
}
"""
ON_HOST = """
#include <stdio.h>
static void print(const char *line) { fputs(line, stdout); }
int main(void) { return run(print); }
"""
ON_M55 = """
static void semihost(int call, const void *argument) {
    register int r0 __asm__("r0") = call;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static void print(const char *line) { semihost(4, line); }
static void start(void) { semihost(0x18, (const void *)(run(print) ? 0x20023 : 0x20026)); }
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*start)(void);
} vectors = {0x20080000, start};
"""
LINKER_SCRIPT = """SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
  .bss 0x20000000 : { *(.bss*) }
  npu_rom 0x60000000 : { *(npu_rom) }
}"""


def tensor(name, values, dtype="int8", **bounds):
    port = PortSummary(dtype=dtype, shape=[len(values)], dim_order=[0])
    port.scale, port.zero_point = (0.5, 0) if dtype == "int8" else (None, None)
    array = np.array(values, "float32" if dtype == "bfloat16" else dtype)
    return Bundled(name, port, in_memory(array, port), **bounds)


def adding_one(*values):
    return Vector([tensor("input0", values)], [tensor("output0", np.add(values, 1))], "a test")


def contents(*vectors, **fields):
    vectors = list(vectors) or [adding_one(n, n + 1, n + 2, n + 3) for n in (0, -20, 40)]
    summary = ProgramSummary(format="tflite", inputs=[], outputs=[], kernels=["ethos-u"])
    return Contents(
        target="u55", program=b"1234", summary=summary, vectors=vectors, origin=[], **fields
    )


def write(folder, bundled, prefix="oprig"):
    for name, data in bundle_files(bundled, prefix).items():
        (folder / name).write_bytes(data)


def shell(folder, *words, check=True):
    done = subprocess.run(
        words, cwd=folder, capture_output=True, text=True, check=False, timeout=60
    )
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done.stdout + done.stderr


def sources(folder):
    return sorted(path.name for path in folder.glob("*.c"))


def on_host(folder, main_c, compiler=("gcc", "-std=c99")):
    (folder / "main.c").write_text(main_c + ON_HOST)
    shell(folder, *compiler, *STRICT, *sources(folder))
    return shell(folder, "./a.out")


def on_m55(folder, main_c):
    (folder / "main.c").write_text(main_c + ON_M55)
    (folder / "m55.ld").write_text(LINKER_SCRIPT)
    shell(folder, *M55, "-nostartfiles", "-Tm55.ld", *sources(folder))
    assert not re.search("malloc|printf", shell(folder, "arm-none-eabi-nm", "a.out"))
    machine = ["-M", "mps3-an547", "-display", "none", "-nic", "none", "-semihosting"]
    return shell(folder, "qemu-system-arm", *machine, "-kernel", "a.out")


def as_cpp(folder, main_c):
    return on_host(folder, main_c, ("g++", "-std=c++11"))


@pytest.mark.parametrize("build_and_run", [on_host, as_cpp, on_m55])
def test_two_bundles_link_together_and_catch_each_fault(tmp_path, build_and_run):
    for prefix in "ab":
        write(tmp_path, contents(board=BOARD, has_npu=True), prefix)
    said = build_and_run(tmp_path, FIRMWARE)
    for line in (
        "b: PASS: 0 of 3 vectors differ",
        "a: vector 1, output 0, element 2: got -16, want -17",
        "a: vector 1, output 0: 1 of 4 elements differ",
        "a: FAIL: 1 of 3 vectors differ",
        "a: vector 0, output 0: 4 of 4 elements differ; nothing wrote this output",
        "a: vector 1, output 0: 4 of 4 elements differ; it is stale, from the vector before",
        "a: vector 2: the inference failed",
    ):
        assert line in said.splitlines()


def test_floats_have_a_tolerance_and_wide_integers_none(tmp_path):
    kinds = ["float32", "float64", "float16", "bfloat16"]
    want, got = (
        [1, -0.25, np.nan, np.inf, 0, 2, 3],
        [1.01, 0.25, np.nan, np.inf, np.nan, 2.5, -np.inf],
    )
    sides = [
        [tensor(f"{side}{n}", values, kind, rtol=0.02) for n, kind in enumerate(kinds)]
        + [tensor(f"{side}4", [-(2**63), 2**62 + off], "int64")]
        for side, values, off in (("input", got, 1), ("output", want, 0))
    ]
    write(tmp_path, contents(Vector(*sides, "a test")))
    copying = """#include <string.h>
    #include "oprig_self_test.h"
    static int copy(void *context, const void *const in[], void *const out[], int reset) {
        for (int n = 0; n < 5; n++) memcpy(out[n], in[n], oprig_output_sizes[n]);
        return context || reset;
    }
    static int run(void (*print)(const char *)) { return oprig_self_test(copy, 0, print) != 1; }
    """
    said = on_host(tmp_path, copying, ("gcc", "-std=c99", "-ffast-math"))
    for n in range(4):
        assert re.findall(rf"output {n}, element (.*)", said) == [
            "1: got 2.5000000e-1, want -2.5000000e-1",
            "4: got nan, want 0.0000000e0",
            "5: got 2.5000000e0, want 2.0000000e0",
            "6: got -inf, want 3.0000000e0",
        ]
    assert f"output 4, element 1: got {2**62 + 1}, want {2**62}" in said


EXTERNAL = [MemoryPart(name="program", memory="flash", bytes=4, is_external=True)]
OWN = '_PROGRAM_SECTION=__attribute__((section("own")))'


@pytest.mark.parametrize(
    ("fields", "flags", "section"),
    [
        ({"board": BOARD}, [], "npu_rom"),
        ({"board": BOARD, "memory": EXTERNAL}, [], "npu_ospi"),
        ({"board": BOARD}, [f"-DKWS{OWN}"], "own"),
        ({}, [f"-DOPRIG{OWN}"], "own"),
        ({}, ["-DKWS_PROGRAM_SECTION="], ".rodata"),
        ({"has_npu": False}, [], ".rodata"),
        ({}, [], None),
        (
            {"board": BOARD.model_copy(update={"external_section": None}), "memory": EXTERNAL},
            [],
            None,
        ),
    ],
)
def test_the_npu_can_read_the_program_or_the_build_stops(tmp_path, fields, flags, section):
    write(tmp_path, contents(**{"has_npu": True} | fields), "kws")
    said = shell(tmp_path, *M55, *flags, "-c", "kws_bundle.c", check=bool(section))
    if section:
        symbols = shell(tmp_path, "arm-none-eabi-objdump", "-t", "kws_bundle.o")
        assert re.search(r"(\S+)\s+\w+ kws_program", symbols)[1] == section
    else:
        assert "Define KWS_PROGRAM_SECTION" in said
        shell(tmp_path, "gcc", *STRICT, "-c", "kws_bundle.c")


def test_unsaturated_vectors_with_new_outputs_are_chosen():
    first, full, good = adding_one(1, 2, 3), adding_one(126, 126, 126), adding_one(5, 6, 126)
    assert choose(first, [first, full, good], 2) == ([first, good], False)
    assert choose(first, [first, full, good], 4) == ([first, good, full], True)
    assert contents(first, good).gaps == []
    assert [gap.split()[0] for gap in contents(full, replace(full)).gaps] == ["Output", "Most"]


def test_the_op_resolver_builds_and_adds_each_op(tmp_path):
    """The header stands in for TFLite Micro's, with its names."""
    folder = tmp_path / "tensorflow/lite/micro"
    folder.mkdir(parents=True)
    methods = ["EthosU", "Conv2D", "VarHandle", "SelectV2", "Rfft"]
    adds = "".join(f"TfLiteStatus Add{m}() {{ left--; return kTfLiteOk; }}" for m in methods)
    (folder / "micro_mutable_op_resolver.h").write_text(
        "enum TfLiteStatus { kTfLiteOk, kTfLiteError };"
        "namespace tflite { template <int N> struct MicroMutableOpResolver"
        f"{{ int left = N; {adds} }}; }}"
    )
    (folder / "micro_allocator.h").write_text(
        "namespace tflite { struct MicroAllocator { int n; }; }"
    )
    (folder / "micro_resource_variable.h").write_text(
        "namespace tflite { struct MicroResourceVariables { static MicroResourceVariables *"
        "Create(MicroAllocator *in, int n) { in->n = n; return nullptr; } }; }"
    )
    (tmp_path / "main.cpp").write_text(
        '#include "resolver.h"\nint main() { k_op_resolver r; tflite::MicroAllocator a;'
        "k_variables(&a); return k_add_ops(r) || r.left || a.n != 3; }"
    )
    ops = ["ethos-u", "CONV_2D", "VAR_HANDLE", "SELECT_V2", "SignalRfft"]
    program = ProgramSummary(
        format="tflite", inputs=[], outputs=[], kernels=ops, resource_variables=3
    )
    (tmp_path / "resolver.h").write_text(op_resolver(program, "k"))
    shell(tmp_path, "g++", *STRICT, "-I.", "main.cpp")
    shell(tmp_path, "./a.out")
    program.kernels.append('my"\nop')
    (tmp_path / "resolver.h").write_text(op_resolver(program, "k"))
    assert "has no my__op" in shell(tmp_path, "g++", "-I.", "main.cpp", check=False)


def test_the_kernel_list_selects_prim_ops_and_leaves_room_in_the_registry():
    program = ProgramSummary(
        format="pte", inputs=[], outputs=[], kernels=["executorch_prim::et_view"]
    )
    text = kernel_selection(program, "k")
    assert ("executorch_prim::et_view.default" in text, "set(MAX_KERNEL_NUM" in text) == (
        True,
        True,
    )
    program.kernels.append("a)\nmessage(b")
    with pytest.raises(SuiteError, match="no build can select"):
        kernel_selection(program, "k")


@pytest.mark.parametrize("flags", [["--prefix", "../x"], ["--prefix", "1a"], ["--vectors", "1"]])
def test_a_bad_prefix_or_count_is_refused(flags, capsys):
    with pytest.raises(SystemExit):
        main(["bundle", "model.tflite", *flags])
    assert f"{flags[0]}: expected" in capsys.readouterr().err


PIPED = """#include <stdio.h>
#include "oprig_self_test.h"
static int ask(void *context, const void *const in[], void *const out[], int reset) {
    putchar(reset);
    for (int n = 0; n < OPRIG_INPUT_COUNT; n++) fwrite(in[n], 1, oprig_input_sizes[n], stdout);
    fflush(stdout);
    for (int n = 0; n < OPRIG_OUTPUT_COUNT; n++)
        if (!fread(out[n], oprig_output_sizes[n], 1, stdin)) return 1;
    return context != NULL;
}
int main(void) { return oprig_self_test(ask, NULL, NULL); }
"""


def failures_on_micro(folder, model, *, forgets=False, feedback=None):
    """Runs the self-test with TFLite Micro's kernels, on the model from before Vela."""
    (folder / "main.c").write_text(PIPED)
    shell(folder, "gcc", *STRICT, *sources(folder))
    micro, count, state = (
        runtime.Interpreter.from_bytes(model, arena_size=2**20),
        1 + bool(feedback),
        None,
    )
    with subprocess.Popen(
        [folder / "a.out"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as test:
        while reset := test.stdout.read(1):
            if reset[0] or forgets:
                micro, state = runtime.Interpreter.from_bytes(model, arena_size=2**20), None
            for n in range(count):
                details = micro.get_input_details(n)
                array = np.empty(details["shape"], details["dtype"])
                test.stdout.readinto(array.data.cast("B"))
                micro.set_input(state if n and state is not None else array, n)
            micro.invoke()
            state = np.array(micro.get_output(0))
            test.stdin.write(state.tobytes())
            test.stdin.flush()
    return test.returncode


@pytest.fixture
def bundle(service, tmp_path):
    def make(model, **fields):
        job = {"program": {"blob": service.client.upload(model), "format": "tflite"}}
        job |= {"target": "u55", "expect": {"delegates": "any"}} | fields
        record = service.client.run(job)
        assert main(["bundle", record.id, "--server", service.url, "--out", str(tmp_path)]) == 0
        return (tmp_path / "oprig_self_test.h").read_text()

    return make


def random_int8(*shape):
    return {"shape": shape, "dtype": "int8", "randint": [-9, 10]}


def test_a_model_gets_several_vectors_and_only_the_jobs_are_called_checked(bundle, tmp_path):
    header = bundle(model := models.classifier())
    assert (header.count("outputs checked"), header.count("outputs NOT checked")) == (1, 3)
    assert failures_on_micro(tmp_path, model) == 0
    assert "OPRIG_TENSOR_ARENA_SIZE" in (tmp_path / "oprig_bundle.h").read_text()
    header = bundle(model, samples={"inputs": [random_int8(9, 8, 8, 3)]})
    assert len(re.findall(r"sample \d; outputs checked", header)) == 4
    assert failures_on_micro(tmp_path, model) == 0


@pytest.mark.parametrize("ordered", [True, False])
def test_state_carries_over_only_in_a_stream(bundle, tmp_path, ordered):
    model = models.accumulator()
    shape = runtime.Interpreter.from_bytes(model).get_input_details(0)["shape"].tolist()
    bundle(model, samples={"inputs": [random_int8(20, *shape)], "ordered": ordered})
    assert failures_on_micro(tmp_path, model) == 0
    assert failures_on_micro(tmp_path, model, forgets=True) == (15 if ordered else 0)


def test_firmware_that_feeds_the_state_back_passes(bundle, tmp_path):
    built = models.Model()
    x, h = (built.input([1, 8], "int8", 0.1, name=name) for name in "xh")
    model = built.serialize(
        [built.op("ADD", [x, h], built.tensor([1, 8], "int8", 0.1), "AddOptions")]
    )
    samples = {"inputs": [random_int8(6, 8)], "feedback": {1: 0}}
    bundle(model, inputs=[random_int8(1, 8)] * 2, samples=samples)
    assert "OPRIG_INPUT1_FED_FROM 0" in (tmp_path / "oprig_bundle.h").read_text()
    assert failures_on_micro(tmp_path, model, feedback=True) == 0

"""A stand-in for a Corstone FVP with ExecuTorch's semihosting runner on it.

It takes the real command line and prints the real log lines, as ExecuTorch's sources and public
logs show them. It shares no code with the wrapper. Its "ELF" is a JSON file that says what the
firmware was built for, and how this run is to go wrong.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

MODELS = {
    "FVP_Corstone_SSE-300_Ethos-U55": ("ethos-u55", "mps3_board.", ""),
    "FVP_Corstone_SSE-300_Ethos-U65": ("ethos-u65", "mps3_board.", ""),
    "FVP_Corstone_SSE-320": ("ethos-u85", "mps4_board.", "mps4_board.subsystem."),
}
TERMINALS = ("telnetterminal0", "telnetterminal1", "telnetterminal2", "telnetterminal5")
OF_THE_BOARD = (
    "visualisation.disable-visualisation",
    "uart0.out_file",
    "uart0.unbuffered_output",
    "uart0.shutdown_on_eot",
    *(f"{terminal}.{name}" for terminal in TERMINALS for name in ("start_telnet", "start_port")),
)
OF_THE_SUBSYSTEM = (
    "ethosu.num_macs",
    "ethosu.extra_args",
    *(f"cpu0.semihosting-{n}" for n in ("enable", "stack_base", "heap_limit", "cwd", "cmd_line")),
)
AXI_EVENTS = (
    "AXI0_RD_DATA_BEAT_RECEIVED",
    "AXI1_RD_DATA_BEAT_RECEIVED",
    "AXI0_WR_DATA_BEAT_WRITTEN",
)
U85_EVENTS = (
    "SRAM_RD_DATA_BEAT_RECEIVED",
    "SRAM_WR_DATA_BEAT_WRITTEN",
    "EXT_RD_DATA_BEAT_RECEIVED",
    "EXT_WR_DATA_BEAT_WRITTEN",
)
# It has no model of time. These are only for the wrapper to read.
CYCLES, IDLE_CYCLES = 41_414, 1_200
LONGEST_HANG_S = 600


def say(line):
    print(line, end="\r\n", flush=True)


def log(level, message, place="arm_executor_runner.cpp:1342 main()"):
    say(f"{level} [executorch:{place}] {message}")


def abort(function, condition, message):
    log("F", f"In function {function}(), assert failed ({condition}): {message}")
    stop()


def stop():
    # The real exit codes are unknown, so the wrapper must not lean on them.
    say("\nInfo: /OSCI/SystemC: Simulation stopped by user.")
    sys.exit(0)


def hang():
    time.sleep(LONGEST_HANG_S)
    sys.exit(1)


def read_parameters(model, given):
    _, board, subsystem = MODELS[model]
    known = {board + name: name for name in OF_THE_BOARD}
    known |= {subsystem + name: name for name in OF_THE_SUBSYSTEM}
    known |= {"vis_hdlcd.disable_visualisation": "hdlcd"} if subsystem else {}
    parameters = {}
    for name, _, value in (parameter.partition("=") for parameter in given):
        if name not in known:
            sys.exit(f"Fatal Error: parameter error: parameter not found: '{name}'")
        parameters[known[name]] = value.strip("'")
    return parameters


def listen(terminal, port):
    """Like the real terminals, it moves on from a port that is taken."""
    while True:
        try:
            server = socket.create_server(("127.0.0.1", port))
        except OSError:
            port += 1
        else:
            say(f"{terminal}: Listening for serial connection on port {port}")
            return server


def main(model, *words):
    if words == ("--version",):
        print("Fast Models [stand-in]")
        return
    parser = argparse.ArgumentParser(prog=model)
    parser.add_argument("-C", action="append", default=[])
    parser.add_argument("-a", type=Path, required=True)
    parser.add_argument("--timelimit", type=int)
    arguments = parser.parse_args(words)
    parameters = read_parameters(model, arguments.C)
    build = json.loads(arguments.a.read_text())
    trouble = build.get("trouble")
    if build.get("once"):
        arguments.a.write_text(json.dumps(build | {"trouble": None}))
    if trouble == "no_launch":
        sys.exit(
            f"{model}: error while loading shared libraries: libarmctmodel.so: "
            "cannot enable executable stack as shared object requires: Invalid argument"
        )
    # The real ones are often started by a script, or in a container, and so are not alone.
    company = [subprocess.Popen(["sleep", str(LONGEST_HANG_S)]).pid] if build.get("company") else []
    terminals = [listen(t, int(parameters.get(f"{t}.start_port", 5000))) for t in TERMINALS]
    calls = arguments.a.with_name("calls.jsonl")
    with calls.open("a") as file:
        print(json.dumps({"words": words, "pids": [os.getpid(), *company]}), file=file)
    while len(calls.read_text().splitlines()) < build.get("wait_for_calls", 0):
        time.sleep(0.01)
    if trouble == "no_boot" or parameters.get("cpu0.semihosting-enable") != "1":
        hang()
    os.chdir(parameters["cpu0.semihosting-cwd"])
    run_firmware(f"{MODELS[model][0]}-{parameters['ethosu.num_macs']}", parameters, build)
    for terminal in terminals:
        terminal.close()
    stop()


def run_firmware(npu, parameters, build):
    trouble, fast = build.get("trouble"), "--fast" in parameters.get("ethosu.extra_args", "")
    if fast:
        print("E: Failed to initialize timing-adapter #0", file=sys.stderr, flush=True)
    log("I", "Running executor with parameter:")
    if trouble == "deaf":
        hang()
    words = parameters["cpu0.semihosting-cmd_line"][:255].split()
    options = list(zip(words[1::2], words[2::2], strict=False))
    if len(words) < 7:
        log("F", "Not right number of parameters!")
        stop()
    files = {"-m": [], "-i": []}
    for flag, name in options:
        if flag in files:
            if trouble == "no_files" or not Path(name).exists():
                log("F", f"Could not open file {name} (errno: 2) for reading, exiting!")
                stop()
            files[flag].append(Path(name).read_bytes())

    # Loaded only now, so that the lines above come at once, however busy the machine is.
    from tests.simulators.corstone.stand_in_program import Program

    program = Program(files["-m"][0])
    log("I", f"PTE Model data loaded. Size: {len(files['-m'][0])} bytes.")
    load(program, files["-i"], build)
    log("I", "Starting running 1 inferences...")
    go_wrong(trouble)
    check_delegates(program, npu, build)
    outputs = program.execute(files["-i"], build["fast_scratch"])
    if trouble != "no_counters":
        report_counters(npu, bool(program.streams), fast)
    write_outputs(outputs, dict(options)["-o"], trouble)
    if trouble == "no_closing_line":
        stop()
    log("I", "Program complete, exiting.")
    if trouble == "no_exit":
        hang()


def allocation_failed(wanted, pool):
    log(
        "E",
        f"Memory allocation failed: {wanted}B requested (adjusted for alignment), "
        f"{pool}B available",
        "arm_memory_allocator.cpp:52 allocate()",
    )


def load(program, inputs, build):
    if program.planned_bytes > build["method_pool"]:
        allocation_failed(program.planned_bytes, build["method_pool"])
        abort("runner_init", "buffer != nullptr", "Could not allocate memory for planned buffer")
    for index, kernel in enumerate(program.kernels):
        if kernel not in build["kernels"]:
            log("E", f"Missing operator: [{index}] {kernel}", "method.cpp:749 resolve_operator()")
            abort("get", "hasValue_", "")
    if len(inputs) != len(program.input_sizes):
        log("E", "Wrong number of inputs allocated compared to method")
        abort("runner_init", "status == Error::Ok", "Failed to prepare inputs 0x12")
    for data, size in zip(inputs, program.input_sizes, strict=True):
        if size not in (None, len(data)):
            log("E", f"input size ({len(data)}) and tensor size ({size}) mismatch!")
            abort("runner_init", "status == Error::Ok", "Failed to prepare inputs 0x12")


def execution_failed(status):
    log("E", f"CALL_DELEGATE execute failed at instruction 1: {status}", "method.cpp:1483 run()")
    abort("run_model", "status == Error::Ok", f"Execution of method forward failed with {status}")


def npu_failed():
    log("E", "Ethos-U invocation failed error (-1)", "EthosUBackend_Cortex_M.cpp:121 execute()")
    execution_failed("0x23")


def go_wrong(trouble):
    if trouble == "npu_error":
        npu_failed()
    if trouble == "kernel_refusal":
        log("E", "Check failed (tensors_have_same_dtype(in, out)): ", "op_relu.cpp:40 relu_out()")
        abort("run_model", "status == Error::Ok", "Execution of method forward failed with 0x12")
    if trouble == "hard_fault":
        say("Hard fault. irq=-13, pc=0x1001c5a2, lr=0x1001c58f, xpsr=0x61000000, sp=0x2007f6c8")
        hang()
    if trouble == "time_limit":
        say("\nInfo: Simulation is stopping. Reason: CPU time has been exceeded.")
        stop()
    if trouble == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if trouble == "flood":
        for _ in range(2**10):
            say("?" * 2**16)


def check_delegates(program, npu, build):
    for stream in program.streams:
        if stream.scratch_size > build["scratch_pool"]:
            allocation_failed(stream.scratch_size, build["scratch_pool"])
            size = stream.scratch_size
            log("E", f"Failed to allocate scratch buffer of {size} bytes from temp_allocator")
            execution_failed("0x21")
        if stream.npu != npu:
            has, wants = (int(name.split("-")[2]).bit_length() - 1 for name in (npu, stream.npu))
            say(f"E: NPU config mismatch. npu.macs_per_cc={has}, optimizer.macs_per_cc={wants}")
            npu_failed()


def report_counters(npu, used, fast):
    place = "arm_perf_monitor.cpp:226 StopMeasurements()"
    cycles, idle = (0, 0) if not used else (7, 0) if fast else (CYCLES, IDLE_CYCLES)
    events = dict.fromkeys(U85_EVENTS if "u85" in npu else AXI_EVENTS, 6) | {"NPU_IDLE": idle}
    events |= {"MAC_ACTIVE": 5, "WD_ACTIVE": 4} if "u85" in npu else {}
    log("I", "ethos-u : cycle_cnt : 0 cycles (0.00 per inference)", place)
    log("I", "Ethos-U PMU report:", place)
    log("I", f"ethosu_pmu_cycle_cntr : {cycles} ({cycles:.2f} per inference)", place)
    for index, count in enumerate(events.values()):
        log("I", f"ethosu_pmu_cntr{index} : {count} ({count:.2f} per inference)", place)
    log("I", f"Ethos-U PMU Events:[{', '.join('ETHOSU_PMU_' + name for name in events)}]", place)


def write_outputs(outputs, stem, trouble):
    for index, data in enumerate(outputs):
        log("I", f"Writing output to file: {stem}-{index}.bin")
        spoiled = {
            "short_output": data[:-1],
            "low_bit": bytes([data[0] ^ 1]) + data[1:],
            "zeros": bytes(len(data)),
        }
        if trouble != "no_output":
            Path(f"{stem}-{index}.bin").write_bytes(spoiled.get(trouble, data))
    if trouble == "stray_error":
        log("E", "Something that no release has said before")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Run Vela without PyTorch: on a TOSA graph, for ExecuTorch's delegate blob, or on a .tflite."""

import io
import os
import struct
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
from ethosu.vela import vela

from tools.conformance.corpus import Array

# System config and memory mode of the stock Corstone firmware.
STOCK = {
    "ethos-u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


class VelaError(Exception):
    """Vela gave no command stream."""


def flags_for(
    npu: str, *, system_config: str | None = None, memory_mode: str | None = None
) -> tuple[str, ...]:
    stock_config, stock_mode = STOCK[npu.rpartition("-")[0]]
    return (
        f"--accelerator-config={npu}",
        "--config=Arm/vela.ini",
        "--output-format=raw",
        f"--system-config={system_config or stock_config}",
        f"--memory-mode={memory_mode or stock_mode}",
    )


def compile_for(
    tosa: bytes,
    npu: str,
    *,
    system_config: str | None = None,
    memory_mode: str | None = None,
    ini: str | None = None,
    extra_flags: Sequence[str] = (),
) -> bytes:
    """Compile for an NPU such as "ethos-u85-512". `ini` is the text of a vendor's vela.ini."""
    flags = [*extra_flags, *flags_for(npu, system_config=system_config, memory_mode=memory_mode)]
    if ini is None:
        return compile_with_flags(tosa, flags)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "vendor.ini")
        path.write_text(ini)
        flags[flags.index("--config=Arm/vela.ini")] = f"--config={path}"
        return compile_with_flags(tosa, flags)


def compile_with_flags(tosa: bytes, flags: Sequence[str]) -> bytes:
    """Compile with a whole command line. What `--verbose-…` flags ask for goes to stdout."""
    with np.load(io.BytesIO(_compile(tosa, "out.tosa", "out_vela.npz", flags))) as archive:
        return _pack(archive)


def compile_tflite(model: bytes, npu: str, extra_flags: Sequence[str] = ()) -> bytes:
    flags = [*flags_for(npu), "--output-format=tflite", *extra_flags]
    return _compile(model, "out.tflite", "out_vela.tflite", flags)


def _compile(model: bytes, source: str, result: str, flags: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / source).write_bytes(model)
        log = directory / "log"
        failure = ""
        recursion_limit = sys.getrecursionlimit()
        try:
            with _output_to(log):
                vela.main([*flags, f"--output-dir={directory}", str(directory / source)])
        except (Exception, SystemExit) as error:
            failure = str(error)
        finally:
            sys.setrecursionlimit(recursion_limit)  # Vela lowers it.

        printed = log.read_text(errors="replace")
        if any(flag.startswith("--verbose") for flag in flags):
            print(printed)
        if not (directory / result).exists():
            raise VelaError(" ".join(f"{failure} {printed[-400:]}".split()))
        return (directory / result).read_bytes()


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Divert Python's stdout, and the descriptors that Vela's native core writes to."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with path.open("a") as file, redirect_stdout(file):
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
            yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def _pack(archive: Mapping[str, Array]) -> bytes:
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": archive["cmd_data"].tobytes(),
        "weight_data": archive["weight_data"].tobytes(),
        "scratch_size": struct.pack("<I", archive["scratch_shape"][0]),
        "inputs": _io_table(archive, "input"),
        "outputs": _io_table(archive, "output"),
        "vela_end_stream": b"",
    }
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def _io_table(archive: Mapping[str, Array], side: str) -> bytes:
    columns = [archive[f"{side}_{field}"] for field in ("shape", "elem_size", "offset", "region")]
    # Vela writes an absent offset as the largest uint64, which the blob holds as -1.
    shapes, *fields = (column.astype(np.int64) for column in columns)
    records = [
        struct.pack("<9i", *shape, *(field[index] for field in fields))
        for index, shape in enumerate(shapes)
    ]
    return struct.pack("<i", len(records)) + b"".join(records)

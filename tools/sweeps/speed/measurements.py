"""Compares the estimates with times that others measured on hardware, and published."""

import hashlib
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import oprig
from oprig.capture.c_source import arrays_in
from oprig.protocol.result import Performance, Result
from oprig.spelling import milliseconds
from oprig_simulators import ethosu
from oprig_simulators.ethosu import timing
from oprig_workers.speed.estimate import NPU_RANGE
from tools.conformance.report import table
from tools.sweeps.speed.vela import job_on, system_for


class Measurement(NamedTuple):
    model: str
    digest: str
    """The SHA-256 of the file, as it was published, begins with this."""
    ms: float
    fields: dict[str, Any]
    before_vela: str | None = None
    """The model from which it was compiled has this digest. Vela needs that for an estimate."""
    npu_only: bool = False


NUVOTON, HIMAX = {"board": "nuvoton-m55m1"}, {"board": "himax-we2"}
RENESAS, FVP = {"board": "renesas-ra8p1"}, {"target": "u55-128"}
FPGA = {"target": "u85-1024", "options": {"memory_mode": "Dedicated_Sram_384KB"}}
MEASUREMENTS = [
    Measurement("YOLO-Fastest", "eb669e6af767", 1000 / 131.1, NUVOTON, "e94bcdb01178"),
    Measurement("Face landmarks", "b66e64fadf03", 1000 / 38.6, NUVOTON),
    Measurement("Landmark classifier", "e1137234e5eb", 1000 / 12573, NUVOTON),
    Measurement("RNNoise", "256f2d7ef07a", 1000 / 1946.9, NUVOTON),
    Measurement("Point history LSTM", "279bbf330e92", 1000 / 2139, NUVOTON),
    Measurement("MobileFaceNet", "a3950da3a242", 1000 / 43.4, NUVOTON),
    Measurement("Hand landmarks", "99465048b0fb", 1000 / 39.5, NUVOTON),
    Measurement("YOLOv8n", "aa49f705fee1", 1000 / 34.0, NUVOTON),
    Measurement("YOLOv8n pose", "18ecec7c7fc1", 1000 / 32.7, NUVOTON),
    Measurement("Anti-spoof MobileNetV3", "072607ac15dd", 1000 / 55.6, NUVOTON),
    Measurement("Anti-spoof CNN", "217756d6f647", 1000 / 41.36, NUVOTON),
    Measurement("YOLO11n, 224", "f0f83b3c3f9b", 97, HIMAX),
    Measurement("YOLO11n, 192", "9d0433f30b93", 99, HIMAX),
    Measurement("DS-CNN", "e5db49b18ae9", 0.108, RENESAS, "aeea43680070"),
    Measurement("Autoencoder", "e8910cc25ffa", 0.132, RENESAS, "87cf24194ef9"),
    Measurement("ResNet-8", "c2507131bbb7", 0.640, RENESAS),
    Measurement("Visual wake words", "2ac85a99d9f6", 0.364, RENESAS, "597a384c8c2c"),
    Measurement("BlazeFace", "2a677689c393", 3, RENESAS),
    Measurement("TinyCNN", "5523dd345ee3", 247_546 / 500e3, FVP, npu_only=True),
    Measurement("MicroNet KWS", "c1feed3af5da", 90_930 / 1e6, FPGA, "c1feed3af5da", npu_only=True),
    Measurement(
        "MicroNet VWW-4", "5e76364e80c4", 235_645 / 1e6, FPGA, "5e76364e80c4", npu_only=True
    ),
    Measurement("YOLO-Fastest", "e94bcdb01178", 447_878 / 1e6, FPGA, "e94bcdb01178", npu_only=True),
]
# Renesas' runtime gives each input and output a base address of its own.
REGIONS = 8


def _performance(path: Path, fields: dict[str, Any], client: oprig.Client) -> Performance:
    result: Result | None
    try:
        result = client.check(path, runner="none", expect={"delegates": "any"}, **fields)
    except oprig.CheckFailed as failed:
        result = failed.record.result
    assert result is not None
    assert result.performance is not None
    return result.performance


def _estimate(one: Measurement, path: Path, client: oprig.Client) -> float:
    if path.suffix != ".c":
        performance = _performance(path, one.fields, client)
        return (performance.npu_ms if one.npu_only else performance.latency_ms) or math.nan
    ((_, payload),) = arrays_in(path.read_text(), lambda head: head.startswith(b"COP1"))
    system = system_for(job_on(**one.fields))
    regions = [*system.regions, *[system.regions[1]] * REGIONS]
    return system.npu_ms(timing.estimate(*ethosu.read_driver_payload(payload), regions).cycles)


def _velas(one: Measurement, path: Path, client: oprig.Client) -> float:
    cycles = _performance(path, one.fields, client).vela_cycles
    return system_for(job_on(**one.fields)).npu_ms(cycles.value) if cycles else math.nan


def _factor(ratios: list[float]) -> str:
    return f"{math.exp(statistics.mean(abs(math.log(ratio)) for ratio in ratios)):.2f}"


def sweep(folder: Path, client: oprig.Client) -> int:
    paths = filter(Path.is_file, folder.rglob("*"))
    files = {hashlib.sha256(path.read_bytes()).hexdigest()[:12]: path for path in paths}
    rows, ratios, pairs = [], [], []
    for one in MEASUREMENTS:
        if one.digest not in files:
            print(f"The folder lacks {one.model}.")
            continue
        ours = _estimate(one, files[one.digest], client)
        ratios.append(one.ms / ours)
        row = [one.model, milliseconds(one.ms), milliseconds(ours), f"{ratios[-1]:.2f}", ""]
        if source := files.get(one.before_vela or ""):
            pairs.append((ratios[-1], one.ms / _velas(one, source, client)))
            row[-1] = f"{pairs[-1][1]:.2f}"
        rows.append(row)
    if not rows:
        return 3
    print(table(["Model", "Measured (ms)", "oprig (ms)", "Measured / oprig", "/ Vela"], rows))
    print(f"On average, {len(ratios)} estimates are off by a factor of {_factor(ratios)}.")
    if pairs:
        ours_off, velas_off = (_factor(list(side)) for side in zip(*pairs, strict=True))
        print(
            f"On the {len(pairs)} that Vela can estimate, ours is {ours_off}, and its {velas_off}."
        )
    outside = sum(not NPU_RANGE[0] <= ratio <= NPU_RANGE[1] for ratio in ratios)
    return int(outside > len(ratios) / 10)

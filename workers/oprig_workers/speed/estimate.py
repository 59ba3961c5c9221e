"""Adds up the NPU's and the CPU's time. They take turns, so the latency is their sum."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.programs import MemoryUse
from oprig.protocol.result import Figure, Performance
from oprig.protocol.speed import Bound, LayerCost, Speed
from oprig_simulators import SimulatorError
from oprig_simulators.ethosu import timing
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.speed import cpu
from oprig_workers.speed.advice import advise
from oprig_workers.speed.profile import CpuKernel, NpuLayer, Profile
from oprig_workers.speed.system import System, system_of
from oprig_workers.targets.vela_settings import with_options

MOST_LAYERS = 10
# Hardware took between these multiples of the estimate. docs/speed.md has the evidence.
NPU_RANGE = 0.6, 1.6
CPU_RANGE = 0.4, 2.0
A_LOOP = "a loop counts once, as the inputs decide how often it runs"


def estimate_speed(
    job: Job, under_test: ProgramUnderTest, found: PartialResult
) -> tuple[ProgramUnderTest, PartialResult]:
    """Also gives the program the cycles of each named layer."""
    if not (found.memory and found.performance):
        return under_test, PartialResult()
    system = system_of(*_settings(job, under_test, found.memory))
    try:
        profile = _profile(under_test, system)
    except SimulatorError as error:
        # A run says more of what is wrong with the stream.
        return under_test, PartialResult(notes=[f"Its speed could not be estimated: {error}."])
    profile.sram_left = found.memory.left.get("sram")
    cycles = Figure(value=profile.cycles, source="estimated") if profile.layers else None
    figures = {"cycles": cycles, "npu_cycles": cycles, "cpu_ms": _rounded(profile.cpu_ms)}
    performance = found.performance.model_copy(update=figures)
    off_npu = sum(one.ms for one in profile.kernels if one.is_work)
    speed = Speed(
        low_ms=0,
        high_ms=0,
        npu_mhz=system.npu_mhz,
        cpu_mhz=system.cpu_mhz,
        cpu=system.cpu,
        system_config=system.config,
        off_npu_cycles=round(off_npu * system.npu_mhz * 1000),
        left_out=A_LOOP if profile.has_loop else None,
        layers=_costliest(profile),
        advice=advise(job, under_test, profile),
    )
    return replace(under_test, layer_cycles=profile.named_cycles), _totalled(performance, speed)


def with_measured(found: PartialResult, measured: Mapping[str, int]) -> PartialResult:
    """Returns the figures with a board's own in place of the estimates."""
    figures = {name: Figure(value=value, source="measured") for name, value in measured.items()}
    if not figures:
        return PartialResult(performance=found.performance, speed=found.speed)
    performance = (found.performance or Performance()).model_copy(update=figures)
    return (
        _totalled(performance, found.speed)
        if found.speed
        else PartialResult(performance=performance)
    )


def _totalled(performance: Performance, speed: Speed) -> PartialResult:
    figures = [figure for figure in (performance.cycles, performance.npu_cycles) if figure]
    measured = [figure for figure in figures if figure.source == "measured"]
    cycles = next((figure.value for figure in measured or figures), 0)
    npu_ms, cpu_ms = cycles / speed.npu_mhz / 1000, performance.cpu_ms or 0
    low, high = (
        _rounded(npu_ms * (1 if measured else on_npu) + cpu_ms * on_cpu)
        for on_npu, on_cpu in zip(NPU_RANGE, CPU_RANGE, strict=True)
    )
    times = {"npu_ms": _rounded(npu_ms), "latency_ms": _rounded(_rounded(npu_ms) + cpu_ms)}
    return PartialResult(
        performance=performance.model_copy(update=times),
        speed=speed.model_copy(update={"low_ms": low, "high_ms": high}),
    )


def _settings(job: Job, under_test: ProgramUnderTest, use: MemoryUse) -> tuple[Job, Vela]:
    """A file that came compiled is as slow as the flash that it has to lie in."""
    board, is_external = job.board_row, any(part.is_external for part in use.parts)
    assert under_test.vela is not None
    if is_external and board and board.external_options and not job.options.system_config:
        job = with_options(job, job.options.over(board.external_options))
        return job, Vela.of(job)
    return job, under_test.vela


def _profile(under_test: ProgramUnderTest, system: System) -> Profile:
    program, profile = under_test.program, Profile(system)
    for index, stream in enumerate(program.npu_streams):
        if report := under_test.vela_report:
            names = report.layer_starts.get(index)
        else:
            source = under_test.sources.get(stream.blob)
            names = source.layer_starts.get(0) if source else None
        timed = timing.estimate(stream.npu, stream.commands, system.regions, names)
        profile.cycles += timed.cycles
        profile.has_loop |= timed.has_loop
        for layer in timed.layers:
            name = under_test.layer_name(stream.blob, layer.name) if layer.name else None
            profile.layers.append(NpuLayer(name, layer, stream, system.npu_ms(layer.cycles)))
    kernels: dict[tuple[str, bool], CpuKernel] = {}
    for call in program.cpu_calls:
        kernel = kernels.setdefault((call.kernel, call.converts_io), CpuKernel(call))
        kernel.calls += 1
        kernel.ms += system.cpu_ms(cpu.cycles_of(call, system.cpu))
    profile.kernels = list(kernels.values())
    profile.has_loop |= program.has_loop
    return profile


def _costliest(profile: Profile) -> list[LayerCost]:
    parts: list[NpuLayer | CpuKernel] = [*profile.layers, *profile.kernels]
    parts.sort(key=lambda part: -part.ms)
    return [
        LayerCost(name=part.name, op=part.op, ms=_rounded(part.ms), bound=cast(Bound, part.bound))
        for part in parts[:MOST_LAYERS]
    ]


def _rounded(ms: float) -> float:
    return round(ms, 6)

"""Finds what makes a program slow, and says in a line what would help."""

from collections.abc import Callable, Iterator, Sized
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple, cast

from oprig.job.boards import MemoryKind
from oprig.job.schema import Job
from oprig.protocol.programs import TITLES
from oprig.spelling import counted, milliseconds
from oprig_simulators.ethosu.timing import waste
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.frontends.prebuilt import AS_COMPILED
from oprig_workers.judging.expectations import LEFT_IN_FLOATS
from oprig_workers.speed.profile import Profile

MOST_ADVICE = 5
# A cause is named if it takes this share of the latency.
WORTH_SAYING = 0.1
# Constants are read again if the waits for them would carry the program this many times.
READ_AGAIN = 2


class Cause(NamedTuple):
    ms: float
    what: str
    remedy: str


Finder = Callable[[Job, ProgramUnderTest, Profile], Iterator[Cause]]


def advise(job: Job, under_test: ProgramUnderTest, profile: Profile) -> list[str]:
    finders: list[Finder] = [_on_the_cpu, _float_io, _dilations, _padding, _layout, _memories]
    causes = [cause for find in finders for cause in find(job, under_test, profile)]
    worth = [cause for cause in causes if cause.ms > WORTH_SAYING * profile.ms]
    return [
        f"{milliseconds(ms)} ms ({ms / profile.ms:.0%}) go to {what}. {remedy}."
        for ms, what, remedy in sorted(worth, reverse=True)[:MOST_ADVICE]
    ]


def _on_the_cpu(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    reasons = {one.op.partition(".")[0]: one.reason for one in under_test.host_ops}
    for kernel in (kernel for kernel in profile.kernels if kernel.is_work):
        reason = reasons.get(kernel.short_name.partition(".")[0], AS_COMPILED)
        if reason == LEFT_IN_FLOATS:
            remedy = "Quantize its layer, with 16a8w if int8 is too coarse"
        elif reason == AS_COMPILED:
            remedy = "Check the model from before it was compiled, to see why it is there"
        else:
            remedy = f"Use a form of it that the NPU takes ({reason.rstrip('.')[:200]})"
        yield Cause(kernel.ms, f"{kernel.op} on the CPU", remedy)


def _float_io(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    if job.is_tflite:
        remedy = "Convert the model with int8 inputs and outputs"
    elif job.program:
        remedy = "Export it with ExecuTorch's QuantizeInputs and QuantizeOutputs passes"
    else:
        remedy = "Set `quantize.io` to quantized, and give the program integers"
    ms = sum(kernel.ms for kernel in profile.kernels if kernel.first.converts_io)
    yield Cause(ms, "converting float inputs and outputs on the CPU", remedy)


def _dilations(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    found = []
    for layer in (layer for layer in profile.layers if layer.ms > profile.ms / 100):
        if dilation := waste.hidden_dilation(
            layer.stream.npu, layer.timing, layer.stream.constants
        ):
            found.append((layer.ms * (1 - 1 / dilation.growth), layer, dilation))
    if found:
        _, layer, dilation = max(found, key=lambda one: one[0])
        op = layer.timing.operation
        what = (
            f"zeros in dilated kernels: {layer.title} has a dilation of {dilation.step}, so its "
            f"{dilation.rows}x{dilation.columns} weights grow to {op.y.taps}x{op.x.taps}"
        )
        remedy = "The NPU dilates only by 2, so use that, or a stride and a resize"
        yield Cause(sum(one[0] for one in found), what + _others(found), remedy)


def _padding(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    found = []
    for layer in profile.layers:
        if padding := waste.padded_channels(layer.stream.npu, layer.timing):
            found.append((layer.ms * padding.wasted, layer, padding))
    if found:
        _, layer, padding = max(found, key=lambda one: one[0])
        what = (
            f"padded channels: {layer.title} has {padding.channels} {padding.side} channels, "
            f"which the NPU pads to {padding.padded}"
        )
        remedy = f"Use {padding.channels - padding.channels % 16 or 8} or {padding.padded} channels"
        yield Cause(sum(one[0] for one in found), what + _others(found), remedy)


def _others(found: Sized) -> str:
    return f" (and {counted(len(found) - 1, 'more layer')})" if len(found) > 1 else ""


def _layout(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    layers, only_moves = profile.layers, attrgetter("timing.only_moves")
    ms = sum(layer.ms for layer in filter(only_moves, layers))
    at_the_ends = (*takewhile(only_moves, layers), *takewhile(only_moves, reversed(layers)))
    if sum(layer.ms for layer in at_the_ends) > ms / 2:
        remedy = "The NPU works with channels last, so let the model take and give that layout"
    else:
        remedy = "Use fewer transposes, reshapes, concatenations, slices and pads"
    yield Cause(ms, "changes of layout and other copies on the NPU", remedy)


def _memories(job: Job, under_test: ProgramUnderTest, profile: Profile) -> Iterator[Cause]:
    system, size = profile.system, len(under_test.program.data)
    layers = [layer for layer in profile.layers if not layer.timing.only_moves]
    for memory in dict.fromkeys(system.regions):
        waiting = sum(layer.timing.waiting.get(memory.name, 0) for layer in layers)
        what = f"waiting for {TITLES[cast(MemoryKind, memory.name)]}"
        what += f", at {memory.bytes_per_cycle * system.npu_mhz:,.0f} MB/s"
        if memory.name == "sram":
            remedy = "Make the largest feature maps smaller"
        elif memory.name == "dram" or waiting * memory.bytes_per_cycle > READ_AGAIN * size:
            what += "" if memory.name == "dram" else ", as it reads its constants many times"
            remedy = "Give Vela more SRAM, with a larger `arena_cache_size`"
            is_given = not (under_test.sources or under_test.vela_report)
            if is_given or job.all_options.optimise == "Size":
                remedy += " and no `optimise: Size`"
        elif profile.sram_left is None or size <= profile.sram_left:
            remedy = "Keep the weights in SRAM, with `memory_mode: Sram_Only`, or use fewer"
        else:
            remedy = "Use fewer weights, or prune or cluster them so that they compress"
        yield Cause(system.npu_ms(waiting), what, remedy)

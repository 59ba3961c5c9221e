"""Which graph is checked on which target."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tools.conformance import vela
from tools.conformance.corpus import Delegate, Source

DRAFT = "tosa-1.1-draft"
KIB = 1024
FAST_SCRATCH_SIZES = {"Dedicated_Sram_256KB": 256 * KIB, "Dedicated_Sram_512KB": 512 * KIB}
STOCK_FAST_SCRATCH_SIZE = 384 * KIB


@dataclass(frozen=True, order=True)
class Target:
    """A TOSA profile, or an NPU with Vela's settings for it."""

    name: str
    vela_flags: tuple[str, ...] = ()

    @property
    def simulator(self) -> str:
        return "ethosu" if self.vela_flags else "tosa"

    @property
    def memory_mode(self) -> str:
        return _flag(self.vela_flags, "memory-mode")

    @property
    def label(self) -> str:
        optimise = _flag(self.vela_flags, "optimise")
        return "/".join(filter(None, [self.name, self.memory_mode, optimise]))

    @property
    def fast_scratch_size(self) -> int:
        return FAST_SCRATCH_SIZES.get(self.memory_mode, STOCK_FAST_SCRATCH_SIZE)


@dataclass(frozen=True)
class Case:
    graph: str
    target: Target
    tests: tuple[str, ...]
    sampled: bool

    @property
    def key(self) -> str:
        return f"{self.graph}/{self.target.label}"


def _npus(family: str, sizes: Iterable[int], modes: Iterable[str], *flags: str) -> list[Target]:
    names = [f"ethos-{family}-{macs}" for macs in sizes]
    return [
        Target(name, (*vela.flags_for(name, memory_mode=mode), *flags))
        for mode in modes
        for name in names
    ]


SRAM_MODES = ("Shared_Sram", "Sram_Only")
ALL_MODES = (*SRAM_MODES, "Dedicated_Sram_384KB")
# The U55 and the U65 take the same graphs, and only the U55 lacks dedicated SRAM.
U55_AND_U65 = [
    *_npus("u55", [32, 64, 128, 256], SRAM_MODES),
    *_npus("u55", [128], ["Shared_Sram"], "--optimise=Size"),
    *_npus("u65", [256, 512], ALL_MODES),
    *_npus("u65", [512], ["Dedicated_Sram_512KB"]),
]
U85 = [
    *_npus("u85", [128, 256, 512, 1024, 2048], ALL_MODES),
    *_npus("u85", [128], ["Shared_Sram"], "--optimise=Size"),
    *_npus("u85", [256], ["Dedicated_Sram_256KB"]),
]
# The op tests compile for shared SRAM, but the stock firmware has dedicated SRAM.
(STOCK_U85,) = _npus("u85", [128], ["Dedicated_Sram_384KB"])


def plan(sources: Iterable[Source], samples: int) -> list[Case]:
    """Each distinct graph once on a target, however many tests give it."""
    tests = defaultdict(list)
    targets: dict[tuple[str, str], Target] = {}
    in_full = set()
    for source in sources:
        for delegate in source.delegates:
            for target, sampled in _targets(delegate, samples):
                key = delegate.graph, target.label
                tests[key].append(source.name)
                targets.setdefault(key, target)
                if not sampled:
                    in_full.add(key)
    return [
        Case(key[0], target, tuple(sorted(set(tests[key]))), sampled=key not in in_full)
        for key, target in targets.items()
    ]


def _targets(delegate: Delegate, samples: int) -> Iterator[tuple[Target, bool]]:
    yield Target(_profile(delegate.tosa_spec)), False
    if not delegate.vela_flags:
        return
    own = Target(_flag(delegate.vela_flags, "accelerator-config"), delegate.vela_flags)
    is_u85 = "u85" in own.name
    in_full = [own, STOCK_U85] if is_u85 else [own]
    yield from ((target, False) for target in in_full)

    taken = {target.label for target in in_full}
    others = [target for target in (U85 if is_u85 else U55_AND_U65) if target.label not in taken]
    # Seeded by the graph, so that its sample depends on nothing else and grows by extension.
    random.Random(delegate.graph).shuffle(others)
    yield from ((target, True) for target in others[:samples])


def _profile(tosa_spec: str) -> str:
    if not tosa_spec.startswith("TOSA-1.0"):
        return DRAFT
    return "tosa-fp" if "+FP" in tosa_spec else "tosa-int"


def _flag(flags: Iterable[str], name: str) -> str:
    values = dict(flag.partition("=")[::2] for flag in flags)
    return values.get(f"--{name}", "")

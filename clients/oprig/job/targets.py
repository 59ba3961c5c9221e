"""Lists the targets that a job can name, and the back end of each family."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from oprig.spelling import unknown

Family = Literal["tosa", "ethos-u", "vgf", "portable"]
Executed = Literal[
    "silicon",
    "firmware",
    "emulated_firmware",
    "command_stream",
    "tosa",
    "vgf",
    "kernels",
    "nothing",
]
FIRMWARE: tuple[Executed, ...] = ("firmware", "emulated_firmware")


@dataclass(frozen=True)
class Npu:
    """Describes an Ethos-U product, with ExecuTorch's defaults for it."""

    name: str
    sizes: tuple[int, ...]
    default_size: int
    system_config: str
    memory_mode: str
    """The stock Corstone firmware has this mode."""
    export_memory_mode: str
    """The stock export compiles for this mode."""


NPUS = {
    npu.name: npu
    for npu in (
        Npu(
            "ethos-u55",
            (32, 64, 128, 256),
            128,
            "Ethos_U55_High_End_Embedded",
            "Shared_Sram",
            "Shared_Sram",
        ),
        Npu(
            "ethos-u65",
            (256, 512),
            256,
            "Ethos_U65_High_End",
            "Dedicated_Sram_384KB",
            "Dedicated_Sram_384KB",
        ),
        Npu(
            "ethos-u85",
            (128, 256, 512, 1024, 2048),
            128,
            "Ethos_U85_SYS_DRAM_Mid",
            "Dedicated_Sram_384KB",
            "Sram_Only",
        ),
    )
}

FVPS = {"corstone-300": "ethos-u55", "corstone-300-u65": "ethos-u65", "corstone-320": "ethos-u85"}

# The extensions that ExecuTorch accepts with each profile of TOSA 1.0.
EXTENSIONS = {
    "INT": ("int16", "int4", "var", "cf", "u55", "8k"),
    "FP": ("bf16", "fp8e4m3", "fp8e5m2", "fft", "var", "cf", "8k"),
}
OLD_PROFILES = {"bi": "int", "mi": "fp"}

ARM = "executorch.backends.arm"


@dataclass(frozen=True)
class Backend:
    """Says how one family of targets is compiled and run."""

    runners: dict[str, Executed]
    """Each runner executes this when something is delegated."""
    auto: tuple[str, ...]
    """`auto` picks from these, the most faithful first. None skips a stage of the compiler."""
    options: tuple[str, ...] = ()
    """The compiler reads these fields of a job's `options`."""
    delegate: str | None = None
    """A `.pte` knows the back end by this name."""
    compiler: str | None = None
    """This tool compiles the TOSA graph further."""
    compile_spec: str = ""
    quantizer: str = ""
    partitioner: str = ""
    """These three name ExecuTorch's classes, as `module:class`."""


ON_TOSA: dict[str, Executed] = {"tosa": "tosa", "tosa-reference": "tosa", "none": "nothing"}
BACKENDS: dict[Family, Backend] = {
    "tosa": Backend(
        runners={"numpy": "tosa", **ON_TOSA},
        auto=("numpy",),
        options=("tosa_extensions",),
        delegate="TOSABackend",
        compile_spec=f"{ARM}.tosa.compile_spec:TosaCompileSpec",
        quantizer=f"{ARM}.quantizer:TOSAQuantizer",
        partitioner=f"{ARM}.tosa.partitioner:TOSAPartitioner",
    ),
    "ethos-u": Backend(
        runners={
            "board": "silicon",
            "fvp": "firmware",
            "qemu": "emulated_firmware",
            "numpy": "command_stream",
            **ON_TOSA,
        },
        auto=("fvp", "numpy"),
        options=("system_config", "memory_mode", "optimise", "arena_cache_size", "vela_ini"),
        delegate="EthosUBackend",
        compiler="Vela",
        compile_spec=f"{ARM}.ethosu:EthosUCompileSpec",
        quantizer=f"{ARM}.quantizer:EthosUQuantizer",
        partitioner=f"{ARM}.ethosu:EthosUPartitioner",
    ),
    "vgf": Backend(
        runners={"vulkan": "vgf", **ON_TOSA},
        auto=("vulkan",),
        options=("tosa_extensions",),
        delegate="VgfBackend",
        compiler="the model converter",
        compile_spec=f"{ARM}.vgf:VgfCompileSpec",
        quantizer=f"{ARM}.quantizer:VgfQuantizer",
        partitioner=f"{ARM}.vgf:VgfPartitioner",
    ),
    "portable": Backend(
        runners={"executorch": "kernels", "numpy": "kernels", "none": "nothing"},
        auto=("executorch",),
    ),
}
# These runners need nothing but Python packages, so they cannot break while a worker runs.
SELF_CONTAINED = ("numpy", "tosa", "tosa-reference", "executorch", "none")


def served_by(runner: str) -> dict[Family, Executed]:
    return {name: row.runners[runner] for name, row in BACKENDS.items() if runner in row.runners}


# A lab's own runner has a dot in its name, so that a slip in one of ours is still caught at once.
PLUG_IN = re.compile(r"[a-z0-9_-]{1,50}\.[a-z0-9_.-]{1,50}")


def check_runner(name: str) -> str:
    known = dict.fromkeys(
        ["auto", *(runner for row in BACKENDS.values() for runner in row.runners)]
    )
    if name not in known and not PLUG_IN.fullmatch(name):
        raise ValueError(unknown("runner", name, known))
    return name


@dataclass(frozen=True)
class Target:
    family: Family
    npu: Npu | None = None
    macs: int = 0
    profiles: tuple[str, ...] = ()
    """These are TOSA profiles. Plain `tosa` has none, as quantization decides there."""
    extensions: tuple[str, ...] = ()
    note: str | None = None

    @property
    def name(self) -> str:
        """The canonical name is the same for every spelling of one target."""
        if self.npu:
            return f"{self.npu.name}-{self.macs}"
        if self.profiles:
            return "+".join(("TOSA-1.0", *self.profiles, *self.extensions))
        return self.family

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.family]

    @property
    def integer_only(self) -> bool:
        return self.npu is not None or self.profiles == ("INT",)

    def with_tosa(self, profiles: tuple[str, ...], extensions: tuple[str, ...]) -> "Target":
        known = dict.fromkeys(name for profile in profiles for name in EXTENSIONS[profile])
        for name in extensions:
            if name not in known:
                raise ValueError(unknown(f"TOSA {'+'.join(profiles)} extension", name, known))
        ordered = tuple(name for name in known if name in extensions)
        return replace(self, profiles=profiles, extensions=ordered)


def _named_targets() -> dict[str, Target]:
    targets = {"tosa": Target("tosa"), "vgf": Target("vgf"), "portable": Target("portable")}
    for npu in NPUS.values():
        for name in (npu.name, npu.name.removeprefix("ethos-")):
            targets[name] = Target("ethos-u", npu, npu.default_size)
            targets |= {f"{name}-{macs}": Target("ethos-u", npu, macs) for macs in npu.sizes}
    return targets | {fvp: targets[npu] for fvp, npu in FVPS.items()}


NAMED_TARGETS = _named_targets()
MAIN_TARGETS = ("tosa", *NPUS, "vgf", "portable")


def read_target(text: str) -> Target:
    name = text.strip().lower()
    if name in NAMED_TARGETS:
        return NAMED_TARGETS[name]
    if specification := re.fullmatch(r"tosa-([\d.]+)\+(.+)", name):
        return _read_tosa(specification[1], specification[2].split("+"))
    sized = re.fullmatch(r"(.+)-\d+", name)
    if sized and sized[1] in NAMED_TARGETS and (npu := NAMED_TARGETS[sized[1]].npu):
        raise ValueError(f"{npu.name} comes with {', '.join(map(str, npu.sizes))} MACs")
    message = unknown("target", text, [*NAMED_TARGETS, "TOSA-1.0+INT", "TOSA-1.0+FP"])
    raise ValueError(f"{message} (the targets are {', '.join(MAIN_TARGETS)})")


def _read_tosa(version: str, parts: list[str]) -> Target:
    note = None
    if re.fullmatch(r"0\.80(\.\d+)?", version):
        parts = [OLD_PROFILES.get(part, part) for part in parts]
        note = "ExecuTorch no longer emits TOSA 0.80, so this ran as TOSA 1.0."
    elif not re.fullmatch(r"1\.0+(\.0)?", version):
        raise ValueError(unknown("TOSA version", version, ["1.0"]))
    profiles = tuple(profile for profile in EXTENSIONS if profile.lower() in parts)
    if not profiles:
        raise ValueError("a TOSA target needs a profile, as in TOSA-1.0+INT or TOSA-1.0+FP")
    extensions = tuple(part for part in parts if part.upper() not in EXTENSIONS)
    return Target("tosa", note=note).with_tosa(profiles, extensions)

"""Says how a job is compiled. What the job leaves open follows ExecuTorch's stock export."""

import hashlib
from typing import Self

from pydantic import Field

from oprig.job.fields import Answer
from oprig.job.options import Options
from oprig.job.quantize import IoType, Observer, Quantize
from oprig.job.schema import Job
from oprig.job.schemes import LayerScheme, Scheme
from oprig.job.targets import Family

STOCK_INI = "Arm/vela.ini"
OWN_INI = "./vela.ini"
TO_CORTEX_M = "executorch.backends.cortex_m.passes.replace_quant_nodes_pass:ReplaceQuantNodesPass"
EPSILON: dict[Scheme, float] = {"int8": 2**-16, "16a8w": 2**-12}
# ExecuTorch's default, with the bf16 that its tests add. Quantizing is then part of the VGF.
VGF_SPEC = ("TOSA-1.0", "FP", "INT", "int4", "int16", "bf16")


class Quantizer(Answer):
    scheme: Scheme
    per_channel: bool
    symmetric_io: bool
    epsilon: float
    """No activation's scale is smaller than this."""
    calibration_samples: int
    layers: dict[str, LayerScheme] = Field(default_factory=dict)
    """These layers have a scheme of their own, or false for floats."""
    observer: Observer = "histogram"
    clip: bool = False
    equalize: bool = False
    correct_bias: bool = False

    @classmethod
    def of(cls, job: Job, settings: Quantize) -> Self:
        of_data_set = range(0, job.samples.count if job.samples else 1, job.calibration_stride)
        return cls(
            scheme=settings.scheme,
            per_channel=settings.per_channel,
            symmetric_io=settings.symmetric_io,
            epsilon=settings.epsilon or EPSILON[settings.scheme],
            calibration_samples=len(settings.calibration or of_data_set),
            layers=settings.layers,
            observer=settings.observer,
            clip=settings.clip,
            equalize=settings.equalize,
            correct_bias=settings.correct_bias,
        )


class Vela(Answer):
    system_config: str
    memory_mode: str
    config: str
    """This is Vela's own file, or a copy that has the sections of the job's `vela_ini` too."""
    vela_ini_sha256: str | None = None
    """This is the digest of the job's `vela_ini`."""
    extra_flags: list[str]
    """The job's options add these flags to ExecuTorch's."""
    flags: list[str]
    """This is Vela's whole command line, but for the paths of its input and output."""

    @classmethod
    def of(cls, job: Job, defaults: Options | None = None) -> Self:
        """`defaults` are what a program from elsewhere says of how it was compiled."""
        target = job.canonical_target
        options = job.all_options.over(defaults) if defaults else job.all_options
        assert target.npu is not None
        system_config = options.system_config or target.npu.system_config
        memory_mode = options.memory_mode or target.npu.export_memory_mode
        written_as = "tflite" if job.program and job.program.format == "tflite" else "raw"
        ini = options.vela_ini
        config = STOCK_INI if ini is None else OWN_INI
        asked = {"--arena-cache-size": options.arena_cache_size, "--optimise": options.optimise}
        extra_flags = [f"{flag}={value}" for flag, value in asked.items() if value is not None]
        return cls(
            system_config=system_config,
            memory_mode=memory_mode,
            config=config,
            vela_ini_sha256=None if ini is None else hashlib.sha256(ini.encode()).hexdigest(),
            extra_flags=extra_flags,
            flags=[
                *extra_flags,
                f"--accelerator-config={target.name}",
                f"--config={config}",
                f"--output-format={written_as}",
                f"--system-config={system_config}",
                f"--memory-mode={memory_mode}",
            ],
        )


class Recipe(Answer):
    """Holds all the settings with which a model becomes a program."""

    family: Family
    target: str
    tosa_spec: str | None = None
    """TOSA and VGF have this. On an Ethos-U, ExecuTorch derives it from the target."""
    vela: Vela | None = None
    quantizer: Quantizer | None = None
    """This is null for a model in floats, and for one that was already quantized."""
    io: IoType = "float"
    passes: list[str] = Field(default_factory=list)
    """These are applied to the edge program after lowering, for the kernels of the firmware."""

    @classmethod
    def of(cls, job: Job) -> Self:
        """The job must be one that compiles something."""
        target = job.canonical_target
        extensions = map(str.lower, job.options.tosa_extensions)
        specs = {"tosa": target.name, "vgf": "+".join(dict.fromkeys([*VGF_SPEC, *extensions]))}
        settings = None if target.family == "portable" or job.program else job.quantization
        return cls(
            family=target.family,
            target=target.name,
            tosa_spec=specs.get(target.family),
            vela=Vela.of(job) if target.npu else None,
            quantizer=Quantizer.of(job, settings) if settings else None,
            io="quantized" if job.has_quantized_io else "float",
            passes=passes_for(job),
        )


def passes_for(job: Job) -> list[str]:
    """Without the pass, a program quantizes its inputs with the kernels of Arm's test firmware."""
    kernels = job.firmware.kernels_for("pte") or ()
    has_own = "quantized_decomposed::quantize_per_tensor.out" in kernels
    has_cortex_m = "cortex_m::quantize_per_tensor.out" in kernels
    return [TO_CORTEX_M] if has_cortex_m and not (has_own or job.program) else []

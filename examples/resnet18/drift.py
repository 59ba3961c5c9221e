"""How far the NPU's numbers drift from the quantized PyTorch model's, over many inputs.

Compiles once for each target, as for a device, and sends that program with each photograph.
"""

import sys
from typing import Any

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from pretrained import photos, resnet18
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import oprig


def compile_for(target: str, model: torch.nn.Module, samples: list[torch.Tensor]) -> Any:
    spec = EthosUCompileSpec(target)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    example = (samples[0],)
    prepared = prepare_pt2e(
        torch.export.export(model, example).module(check_guards=False), quantizer
    )
    for sample in samples:
        prepared(sample)
    quantized = convert_pt2e(prepared)
    edge = to_edge_transform_and_lower(
        torch.export.export(quantized, example),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return quantized, edge.to_executorch()


def nudged(image: torch.Tensor) -> torch.Tensor:
    """One value in 10,000, moved by about a step: what PyTorch alone makes of so little."""
    values = image.clone()
    values.view(-1)[::10_000] += 0.02
    return values


def main(targets: list[str]) -> None:
    model, images = resnet18(), photos()
    for target in targets:
        quantized, program = compile_for(target, model, images)
        for number, image in enumerate(images + [image.flip(3) for image in images]):
            want = quantized(image)
            try:
                result = oprig.check(program, image, target=target, expect={"outputs": want})
            except oprig.CheckFailed as failure:
                if failure.record.result is None or failure.record.result.cause != "mismatch":
                    raise
                result = failure.record.result
            output, exact = result.outputs[0], model(image)
            moved = (quantized(nudged(image)) - want).abs().max()
            print(
                f"{target} image {number:2}: {output.max_error_steps:.0f} steps at most, "
                f"{output.mismatches} past the default, SNR {output.snr_db:.1f} dB; "
                f"a nudge: {moved / output.scale:.0f} steps; "
                f"quantizing alone: {(want - exact).abs().max() / output.scale:.0f} steps, "
                f"Frobenius {(want - exact).norm() / exact.norm():.3f}; class {exact.argmax()}",
                flush=True,
            )


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1:] or ["ethos-u55-128", "ethos-u85-128"])

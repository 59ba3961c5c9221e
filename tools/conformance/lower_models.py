"""Lower whole int8 models into the corpus.

python -m tools.conformance.lower_models DIRECTORY [NAME ...]
"""

import sys
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    TOSAQuantizer,
    get_symmetric_quantization_config,
)
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tools.benchmarks import models
from tools.conformance import shortcuts, vela
from tools.conformance.capture import store_delegates, without_vela
from tools.conformance.corpus import Corpus, Source
from tools.conformance.whole_models import Model


def lower(corpus: Corpus, model: Model) -> Source:
    module, image = models.seeded(model.architecture, model.size)
    quantizer, partitioner = _back_end(model.target)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    with shortcuts.applied(), without_vela():
        exported = torch.export.export(module, (image,)).module(check_guards=False)
        observed = prepare_pt2e(exported, quantizer)
        observed(image)
        edge = to_edge_transform_and_lower(
            torch.export.export(convert_pt2e(observed), (image,)),
            partitioner=[partitioner],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    # One delegate, or the whole model is not what gets checked.
    (delegate,) = store_delegates(corpus, edge.exported_program(), (image,))
    return Source(name=model.name, delegates=(delegate,))


def _back_end(target: str) -> tuple[Any, Any]:
    if target == "tosa":
        spec = TosaCompileSpec("TOSA-1.0+INT")
        return TOSAQuantizer(spec), TOSAPartitioner(spec)
    spec = EthosUCompileSpec(target, *vela.STOCK[target.rpartition("-")[0]])
    return EthosUQuantizer(spec), EthosUPartitioner(spec)


def main(directory: str, *names: str) -> None:
    corpus = Corpus(Path(directory))
    for name in names:
        corpus.add_source(lower(corpus, Model.named(name)))


if __name__ == "__main__":
    main(*sys.argv[1:])

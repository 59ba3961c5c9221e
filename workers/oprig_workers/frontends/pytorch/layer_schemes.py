"""Checks that the quantizer gave each layer the scheme that the job asked for."""

from collections import defaultdict

from oprig.job.schema import Job
from oprig.job.schemes import LayerScheme
from oprig_workers.frontends.pytorch.graphs import DEQUANTIZE, FxGraph
from oprig_workers.frontends.pytorch.segments import segments
from oprig_workers.judging.quant_params import QuantParams

IGNORED = (
    "`{}` in quantize.layers has no effect: the quantizer folds that layer into the one before "
    "it, or gives it that one's scheme. Name that one too."
)


def ignored_schemes(job: Job, graph: FxGraph) -> list[str]:
    if not (job.quantization and job.quantization.layers):
        return []
    present = {node.step for node in graph.nodes if node.op.startswith("aten.")}
    rounded: dict[str | None, set[LayerScheme]] = defaultdict(set)
    for segment in segments(graph).values():
        for node in segment.nodes:
            rounded[node.step].add(_scheme(segment.qparams))
    for node in graph.nodes:
        for source in filter(None, map(graph.by_name.get, node.uses)):
            if source.op == DEQUANTIZE and node.op.startswith("aten."):
                rounded[node.step].add(_scheme(QuantParams(*source.args[1:5])))
    schemes = job.node_schemes
    heeded = {
        name
        for step, name in job.layers_by_node.items()
        if step in present and (not schemes[step] or schemes[step] in rounded[step])
    }
    named = dict.fromkeys(job.layers_by_node.values())
    return [IGNORED.format(name) for name in named if name not in heeded]


def _scheme(qparams: QuantParams) -> LayerScheme:
    return "int8" if qparams.is_8_bit else "16a8w"

"""Whether the quantizer gave each layer the scheme that the job asked for."""

from collections import defaultdict

from oprig.job.schema import Job
from oprig.job.schemes import LayerScheme
from oprig_workers.judging.grid import Grid
from oprig_workers.pytorch.graphs import DEQUANTIZE, Graph
from oprig_workers.pytorch.layers import stretches

UNHEEDED = (
    "`{}` in quantize.layers has no effect: the quantizer folds that layer into the one before "
    "it, or gives it that one's scheme. Name that one too."
)


def unheeded(job: Job, graph: Graph) -> list[str]:
    if not (job.quantization and job.quantization.layers):
        return []
    present = {node.step for node in graph.nodes if node.op.startswith("aten.")}
    rounded: dict[str | None, set[LayerScheme]] = defaultdict(set)
    for stretch in stretches(graph).values():
        for node in stretch.nodes:
            rounded[node.step].add(_scheme(stretch.grid))
    for node in graph.nodes:
        for source in filter(None, map(graph.by_name.get, node.uses)):
            if source.op == DEQUANTIZE and node.op.startswith("aten."):
                rounded[node.step].add(_scheme(Grid(*source.args[1:5])))
    schemes = job.step_schemes
    heeded = {
        name
        for step, name in job.layers_by_step.items()
        if step in present and (not schemes[step] or schemes[step] in rounded[step])
    }
    named = dict.fromkeys(job.layers_by_step.values())
    return [UNHEEDED.format(name) for name in named if name not in heeded]


def _scheme(grid: Grid) -> LayerScheme:
    return "int8" if grid.is_8_bit else "16a8w"

"""Writes a script that compiles a user's own model as a job does, with no oprig."""

import pprint
from textwrap import indent

from oprig.diagnosis.script import (
    LOWER,
    Snippet,
    compile_spec,
    construct,
    joined,
    ptq_source,
    quantizing,
)
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.protocol.programs import ProgramSummary

PURPOSE = """Compiles a model for the {}, with the settings that `oprig tune` found.

    python export.py MODEL.pt2 CALIBRATION.npy [CALIBRATION.npy ...] OUT.pte

Each .npy has the samples of one input, stacked. From Python, call `export`.
It needs torch and executorch[ethos-u]."""
SIGNATURE = '''\
def export(model, inputs, samples):
    """Takes a module or an ExportedProgram, its inputs, and more such tuples to calibrate on."""
    # Vela's configuration is written to the current folder.
    with TemporaryDirectory() as folder, chdir(folder):'''
IN_FOLDER = ("from contextlib import chdir", "from tempfile import TemporaryDirectory")
AS_GRAPH = """\
if not isinstance(model, torch.export.ExportedProgram):
    model = torch.export.export(model, inputs)
model = model.module(check_guards=False)"""
BY_LAYER = """
unmatched = set(LAYERS)
for node in model.graph.nodes:
    path = [*node.meta.get("nn_module_stack", {}).values(), ("",)][-2:][0][0].split(".")
    names = [f"${node.name}", node.name, *(".".join(path[:n]) for n in range(len(path), 0, -1))]
    if node.op == "call_function" and (own := [name for name in names if name in LAYERS]):
        node.meta["nn_module_stack"] = {"layer": (str(LAYERS[own[0]]), "torch.nn.Module")}
        unmatched -= set(own)
if unmatched:
    raise ValueError(f"this model has no layer {sorted(unmatched)}, so tune it again")"""
QUANTIZED_IO = Snippet(
    """\
edge = edge.transform([QuantizeInputs(edge, {fed}), QuantizeOutputs(edge, {given})])""",
    ("from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs",),
)
MAIN = Snippet(
    """
if __name__ == "__main__":
    source, *arrays, out = sys.argv[1:]
    program = torch.export.load(source)
    inputs = tuple(torch.utils._pytree.tree_leaves(program.example_inputs))
    columns = []
    for name, like in zip(arrays, inputs, strict=True):
        stack = torch.from_numpy(numpy.load(name)).reshape(-1, *like.shape)
        columns.append([torch.empty_like(like).copy_(one) for one in stack])
    Path(out).write_bytes(export(program, inputs, list(zip(*columns))))""",
    ("import numpy", "import sys", "from pathlib import Path"),
)


def why_no_script(job: Job, program: ProgramSummary | None) -> str | None:
    if job.program:
        return "a .tflite is compiled by Vela's own command; the result's `recipe` has its flags"
    if not job.quantization:
        return "oprig does not quantize this model"
    if job.rewrites:
        return "the job has `rewrites`; make those changes in your model, and tune it again"
    if job.feedback or (program and program.has_state):
        return "the model has state; bundle it instead"
    return None


def export_script(job: Job, recipe: Recipe, program: ProgramSummary) -> str:
    """`recipe` is a result's, and so has the settings that made the program fit its board."""
    settings, backend = job.quantization, job.canonical_target.backend
    assert settings is not None
    partitioner = construct(backend.partitioner, "spec")
    body = [
        compile_spec(backend, recipe, job.all_options.vela_ini),
        quantizing(
            settings,
            backend,
            convert=True,
            exporting=AS_GRAPH + (BY_LAYER if settings.layers else ""),
        ),
        LOWER,
        Snippet(f"edge = lower({partitioner.code})", partitioner.imports),
    ]
    if recipe.io == "quantized":
        fed, given = (
            [index for index, port in enumerate(ports) if port and port.scale]
            for ports in (program.inputs, program.outputs)
        )
        body.append(Snippet(QUANTIZED_IO.code.format(fed=fed, given=given), QUANTIZED_IO.imports))
    for code, imports in (construct(one, "") for one in recipe.passes):
        body.append(Snippet(f"edge = edge.transform([{code}])", imports))
    body.append(Snippet("return edge.to_executorch().buffer"))
    text = "\n\n".join(part.code.rstrip() for part in body)
    imports = tuple(line for part in body for line in part.imports)
    layers = [Snippet(f"LAYERS = {pprint.pformat(settings.layers, sort_dicts=False)}")]
    parts = [
        *(layers if settings.layers else []),
        Snippet(f"{SIGNATURE}\n{indent(text, ' ' * 8)}\n", (*imports, *IN_FOLDER)),
        *ptq_source(settings),
        MAIN,
    ]
    return joined(PURPOSE.format(recipe.target), parts)

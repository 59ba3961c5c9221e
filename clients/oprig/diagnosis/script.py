"""Writes a script that shows a failure with torch and ExecuTorch alone."""

import ast
import sys
from importlib.resources import files
from typing import Literal, NamedTuple

from oprig.diagnosis.model_source import ModelSource
from oprig.job.criteria import Tolerance
from oprig.job.quantize import Quantize
from oprig.job.recipe import EPSILON, OWN_INI, STOCK_INI, Recipe, passes_for
from oprig.job.schema import Job
from oprig.job.schemes import LayerScheme, Scheme
from oprig.job.targets import ARM, Backend
from oprig.protocol.result import Output, Result
from oprig.rules.bounds import Bounds

ReproMethod = Literal[
    "compile", "rewrite", "writes", "quantization", "reference", "runtime", "board"
]
"""This says how far the script goes, and what executes the program."""

USUAL = 1e-3
SAVED_FILE = "tensors.npz"


class Snippet(NamedTuple):
    code: str
    imports: tuple[str, ...] = ()


def construct(path: str, arguments: str) -> Snippet:
    """`path` names a class, as in a `Backend`."""
    module, name = path.split(":")
    return Snippet(f"{name}({arguments})", (f"from {module} import {name}",))


# The function that makes each scheme's settings, and what it calls the least scale.
MAKERS: dict[Scheme, tuple[str, str]] = {
    "int8": ("get_symmetric_quantization_config", "eps"),
    "16a8w": ("get_symmetric_a16w8_quantization_config", "epsilon"),
}
EXPORT = "model = torch.export.export(model, inputs).module(check_guards=False)"
BY_SCHEME = f"""\
with torch.fx.traceback.preserve_node_meta():
    {EXPORT}
for node in model.graph.nodes:
    if node.op == "call_function" and (scheme := node.meta.get("custom", {{}}).get("scheme")):
        node.meta["nn_module_stack"] = {{"layer": (scheme, "torch.nn.Module")}}"""
PURPOSES: dict[ReproMethod, str] = {
    "compile": "It raises for as long as the model does not compile.",
    "rewrite": "It exits with 1 while `prepare_pt2e` changes what the float model computes.",
    "writes": "It exits with 1 while the quantized model does not write what the float one does.",
    "quantization": "It exits with 1 while the quantized model is far from the float one.",
    "reference": "It runs the lowered graph on Arm's TOSA reference model, and exits with 1 while\n"
    "that goes wrong.",
    "runtime": "It runs the program on ExecuTorch's runtime, and exits with 1 while that is wrong.",
    "board": "It writes model.pte and its inputs, for a board or an FVP. Give it the output\n"
    "files that come back, and it exits with 1 if they are wrong. Without them it exits with 2.",
}
TOSA_SPEC = f"from {ARM}.tosa.compile_spec import TosaCompileSpec"
OWN_CONFIG = f"""\
own, merged = RawConfigParser(), RawConfigParser()
own.optionxform = merged.optionxform = str
own.read_string({{text!r}})
merged.read(Path(CONFIG_FILES_PATH, "{STOCK_INI}"))
merged.update({{{{name: own[name] for name in own.sections()}}}})
with open("{OWN_INI}", "w", encoding="utf-8") as file:
    merged.write(file, space_around_delimiters=False)
"""
OWN_CONFIG_IMPORTS = (
    "from configparser import RawConfigParser",
    "from ethosu.vela.architecture_features import CONFIG_FILES_PATH",
    "from pathlib import Path",
)
LOWER = Snippet(
    """\
def lower(*partitioners):
    with torch.fx.traceback.preserve_node_meta():
        exported = torch.export.export(model, inputs)
    config = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge_transform_and_lower(exported, partitioner=[*partitioners], compile_config=config)
""",
    ("from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower",),
)
WITH_STATE = Snippet(
    """
    # Without this pass, a buffer that is written has no initial value.
    ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([*dict(model.named_buffers())])])
""",
    (
        "from executorch.exir import ExecutorchBackendConfig",
        "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass",
    ),
)
ON_REFERENCE = Snippet(
    """\
lowered = lower(TOSAPartitioner(TosaCompileSpec(spec.tosa_spec))).exported_program().module()
with TosaReferenceModelDispatch():
    got = lowered(*inputs)""",
    (
        f"from {ARM}.test.runner_utils import TosaReferenceModelDispatch",
        TOSA_SPEC,
        f"from {ARM}.tosa.partitioner import TOSAPartitioner",
    ),
)
ON_RUNTIME = Snippet(
    """\
method = Runtime.get().load_program(pte).load_method("forward")
got = method.execute(inputs)[-len(want) :]""",
    ("import executorch.kernels.quantized", "from executorch.runtime import Runtime"),
)
ON_BOARD = Snippet(
    """\
Path("model.pte").write_bytes(pte)
for index, tensor in enumerate(inputs):
    stored = tensor.permute(tensor.dim_order()).flatten()
    Path(f"input{index}.bin").write_bytes(stored.view(torch.uint8).numpy().tobytes())
if len(sys.argv) != 1 + len(want):
    print("Wrote model.pte and its inputs. Run it, and name its output files here. They should be:")
    print(*want, sep="\\n")
    sys.exit(2)
got = [
    torch.frombuffer(bytearray(Path(name).read_bytes()), dtype=like.dtype).as_strided(
        like.shape, torch.empty_like(like).stride()
    )
    for name, like in zip(sys.argv[1:], want)
]""",
    ("from pathlib import Path",),
)
WRITES = Snippet(
    """\
def changes(module):
    module, fed = copy.deepcopy((module, inputs))
    tensors = [*fed, *module.buffers(recurse=False)]
    before = copy.deepcopy(tensors)
    module(*fed)
    changed = [(a, b) for a, b in zip(tensors, before) if not a.equal(b)]
    return sorted(float((a.double() - b.double()).norm()) for a, b in changed)
""",
    ("import copy",),
)
COMPARE_WRITES = """\
got = changes(model)
print(f"how far each written tensor moves\\ngot  {got}\\nwant {want}")
sys.exit(int(len(got) != len(want) or any(abs(a - b) > 0.15 * b for a, b in zip(got, want))))"""
COMPARE = """\
wrong = len(got) != len(want)
for index, (mine, right, (atol, rtol)) in enumerate(zip(got, want, {allowed})):
    same = (mine.shape, mine.dtype) == (right.shape, right.dtype) and torch.allclose(
        mine, right, rtol=rtol * right.is_floating_point(), atol=atol, equal_nan=True
    )
    print(f"output {{index}} is {{'right' if same else 'WRONG'}}\\ngot  {{mine}}\\nwant {{right}}")
    wrong |= not same
sys.exit(int(wrong))"""
AGAINST_FLOAT = """\
wrong = False
for index in {indices}:
    if want[index].shape != originals[index].shape:
        print(f"output {{index}} is {{want[index].shape}}, not {{originals[index].shape}}")
        sys.exit(1)
    got, original = want[index].double().flatten(), originals[index].double().flatten()
    error = (got - original).norm() / original.norm()
    cosine = torch.cosine_similarity(got, original, dim=0)
    print(f"output {{index}}: relative error {{error:.4g}}, cosine {{cosine:.4g}}")
    print(f"got  {{got}}\\nwant {{original}}")
    wrong |= not (error <= {frobenius} and cosine >= {cosine})
sys.exit(int(wrong))"""


def script(source: ModelSource, result: Result, method: ReproMethod) -> str:
    job = source.job
    model = Snippet("aten = torch.ops.aten\n\n\n" + source.text())
    parts = [model, *_prepare(job, method), *_execute(job, method), *_judge(job, result, method)]
    parts = [*ptq_source(job.quantization), *parts]
    if source.saved:
        saved = f'SAVED = numpy.load(Path(__file__).with_name("{SAVED_FILE}"))'
        parts.insert(0, Snippet(saved, ("import numpy", "from pathlib import Path")))
    purpose = f"A failure of ExecuTorch on {job.canonical_target.name}.\n\n{PURPOSES[method]}"
    return joined(purpose, parts)


def joined(docstring: str, parts: list[Snippet]) -> str:
    imports = {"import torch", *(line for part in parts for line in part.imports)}
    own = {line for line in imports if line.split()[1].partition(".")[0] in sys.stdlib_module_names}
    blocks = [
        f'"""{docstring}\n"""',
        *("\n".join(sorted(lines, key=_import_order)) for lines in (own, imports - own) if lines),
        *(("\n" if part.code.startswith("def") else "") + part.code for part in parts),
    ]
    return "\n\n".join(blocks) + "\n"


def ptq_source(settings: Quantize | None) -> list[Snippet]:
    """A script holds the very code that the worker runs."""
    if not (settings and settings.needs_ptq):
        return []
    text = files("oprig").joinpath("ptq.py").read_text("utf-8")
    statements = ast.parse(text).body
    imports = [one for one in statements if isinstance(one, ast.Import | ast.ImportFrom)]
    code = "\n".join(text.splitlines()[imports[-1].end_lineno :]).strip()
    return [Snippet(f"{code}\n", tuple(map(ast.unparse, imports)))]


def _import_order(line: str) -> tuple[bool, str]:
    return line.startswith("from"), line


def _prepare(job: Job, method: ReproMethod) -> list[Snippet]:
    recipe = Recipe.of(job)
    backend = job.canonical_target.backend
    parts = [compile_spec(backend, recipe, job.all_options.vela_ini)] if backend.delegate else []
    parts.append(Snippet("model = Model().eval()"))
    # Copies, since a model may write to its inputs and its state.
    evaluate = "copy.deepcopy(model)(*copy.deepcopy(inputs))" if _writes(job) else "model(*inputs)"
    copying = ("import copy",) if _writes(job) else ()
    if method == "quantization":
        parts.append(Snippet(f"originals = {evaluate}", copying))
    if method == "rewrite":
        parts.append(Snippet(f"want = {evaluate}", copying))
    if method == "writes":
        parts += [WRITES, Snippet("want = changes(model)")]
    if backend.quantizer and job.quantization:
        parts.append(quantizing(job.quantization, backend, convert=method != "rewrite"))
    if method in ("compile", "writes"):
        return parts
    return [*parts, Snippet(f"{'got' if method == 'rewrite' else 'want'} = {evaluate}", copying)]


def _writes(job: Job) -> bool:
    return any(call.overload.op.endswith("_") for call in job.plan.calls.values())


def compile_spec(backend: Backend, recipe: Recipe, vela_ini: str | None) -> Snippet:
    if (vela := recipe.vela) is None:
        code, imports = construct(backend.compile_spec, f'"{recipe.tosa_spec}"')
        return Snippet(f"spec = {code}", imports)
    arguments = [
        repr(recipe.target),
        f"system_config={vela.system_config!r}",
        f"memory_mode={vela.memory_mode!r}",
        f"extra_flags={vela.extra_flags!r}",
        f"config_ini={vela.config!r}",
    ]
    lines = "".join(f"    {line},\n" for line in arguments)
    code, imports = construct(backend.compile_spec, f"\n{lines}")
    if vela_ini is None:
        return Snippet(f"spec = {code}", imports)
    written = OWN_CONFIG.format(text=vela_ini)
    return Snippet(f"{written}spec = {code}", (*imports, *OWN_CONFIG_IMPORTS))


def quantizing(
    settings: Quantize, backend: Backend, *, convert: bool, exporting: str = ""
) -> Snippet:
    """`exporting` makes `model` a graph, and marks the layers that have a scheme of their own."""

    def config(scheme: LayerScheme) -> str:
        if not scheme:
            return "None"
        maker, least = MAKERS[scheme]
        epsilon = settings.epsilon or EPSILON[scheme]
        stock = f"{maker}(is_per_channel={settings.per_channel}, {least}={epsilon})"
        is_stock = settings.observer == "histogram"
        return stock if is_stock else f"with_observer({stock}, {settings.observer!r}, {epsilon})"

    others = dict.fromkeys(settings.layers.values())
    quantizer = construct(backend.quantizer, "spec")
    lines = [
        f"settings = {config(settings.scheme)}",
        f"quantizer = {quantizer.code}",
        "quantizer.set_global(settings)",
        *(f'quantizer.set_module_name("{scheme}", {config(scheme)})' for scheme in others),
    ]
    if settings.symmetric_io or others:
        lines.append(f"quantizer.set_io({'settings' if settings.symmetric_io else None})")
    steps = {
        exporting or (BY_SCHEME if others else EXPORT): True,
        "add_biases(model)": settings.correct_bias,
        "model = prepare_pt2e(model, quantizer)": True,
        "equalize(model, samples)": settings.equalize and convert,
        "clip(model)": settings.clip and convert,
        "for sample in samples:\n    model(*(tensor.clone() for tensor in sample))": convert,
        "correct_biases(model, samples)": settings.correct_bias and convert,
        "model = convert_pt2e(model)": convert,
    }
    lines += [step for step, is_needed in steps.items() if is_needed]
    makers = (MAKERS[scheme][0] for scheme in (settings.scheme, *others) if scheme)
    imports = (
        *quantizer.imports,
        *(f"from {ARM}.quantizer.arm_quantizer import {maker}" for maker in makers),
        "from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e",
    )
    return Snippet("\n".join(lines), imports)


def _execute(job: Job, method: ReproMethod) -> list[Snippet]:
    if method in ("rewrite", "writes", "quantization"):
        return []
    if method == "reference":
        return [LOWER, ON_REFERENCE]
    path, config = job.canonical_target.backend.partitioner, ""
    partitioner, imports = construct(path, "spec") if path else Snippet("")
    if _writes(job) and any(operand.tensor.constant for operand in job.plan.operands):
        config, imports = WITH_STATE.code, (*imports, *WITH_STATE.imports)
    edge = f"lower({partitioner})"
    for code, needed in (construct(one, "") for one in passes_for(job)):
        edge, imports = f"{edge}.transform([{code}])", (*imports, *needed)
    compiled = Snippet(f"pte = {edge}.to_executorch({config}).buffer", imports)
    endings = {
        "runtime": ON_RUNTIME,
        "board": ON_BOARD,
        "compile": Snippet('print("It compiles.")'),
    }
    return [LOWER, compiled, endings[method]]


def _judge(job: Job, result: Result, method: ReproMethod) -> list[Snippet]:
    tolerance = job.tolerance
    if method == "compile":
        return []
    if method == "writes":
        code = COMPARE_WRITES
    elif method == "quantization":
        indices = [o.index for o in result.outputs if o.quantization and not o.quantization.passed]
        frobenius = 'float("inf")' if tolerance.frobenius is None else tolerance.frobenius
        cosine = -1 if tolerance.cosine is None else tolerance.cosine
        code = AGAINST_FLOAT.format(indices=indices, frobenius=frobenius, cosine=cosine)
    else:
        allowed = [_allowed(output, tolerance) for output in result.outputs if not output.writes]
        # A job that faulted gave no output, and so no scale.
        usual = tolerance.atol or USUAL, tolerance.rtol or USUAL
        code = COMPARE.format(allowed=allowed or f"[{usual}] * len(want)")
    return [Snippet(code, ("import sys",))]


def _allowed(output: Output, tolerance: Tolerance) -> tuple[float, float]:
    atol, rtol, qtol, scale = Bounds.of(output, tolerance)
    # In float32, two quantized values are not quite a whole number of LSBs apart.
    lsbs = (qtol + 0.01) * (scale or 0)
    return float(f"{atol + lsbs:.6g}") if "float" in output.dtype else 0.0, rtol

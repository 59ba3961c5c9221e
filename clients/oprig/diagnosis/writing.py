"""Writes a job for people, as a file that is easy to edit and as a listing of its graph."""

import json
from typing import Any

from oprig.diagnosis.nodes import as_graph, is_reference, nodes_of
from oprig.job.schema import Job
from oprig.job.tensor import Tensor
from oprig.spelling import printable

MOST_SHOWN = 16
LONGEST_LINE = 160


def job_text(job: dict[str, Any]) -> str:
    """Returns JSON with a line for each field, node and input."""

    def field(name: str, value: Any) -> str:
        if name in ("graph", "inputs") and value:
            items = ",\n".join(f"    {json.dumps(item)}" for item in value)
            return f'  "{name}": [\n{items}\n  ]'
        return f'  "{name}": {json.dumps(value)}'

    return "{\n" + ",\n".join(field(name, value) for name, value in job.items()) + "\n}\n"


def listing(job: Job) -> str:
    graph = as_graph(job)
    lines = [f"${n} = {_value(value)}" for n, value in enumerate(graph.inputs)]
    for node in nodes_of(graph):
        keywords = (f"{name}={_value(value)}" for name, value in node.kwargs.items())
        lines.append(f"${node.name} = {node.op}({', '.join([*map(_value, node.args), *keywords])})")
    lines.append(f"return {', '.join(map(str, graph.outputs or ()))}")
    return "\n".join(printable(line)[:LONGEST_LINE] for line in lines)


def _value(value: Any) -> str:
    if isinstance(value, Tensor):
        traits = (["constant"] if value.constant else []) + (
            [value.layout] if value.layout != "contiguous" else []
        )
        data = [str(value.data)] if value.data is not None and value.size <= MOST_SHOWN else []
        return " ".join([*traits, f"{value.element_type}{value.dimensions}", *data])
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return value if is_reference(value) else repr(value)

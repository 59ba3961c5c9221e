"""Describes the request bodies for OpenAPI. The routes read them by hand, within the limits."""

from typing import Any

from pydantic.json_schema import models_json_schema

from oprig.job.call import Call
from oprig.job.run import Run
from oprig.job.schema import Job

SCHEMAS = "#/components/schemas/"
IMAGE = {"shape": [1, 3, 8, 8], "normal": [0, 1]}

JOB_EXAMPLES: dict[str, dict[str, Any]] = {
    "One op on an Ethos-U55": {
        "op": "cosh",
        "inputs": [{"shape": [10, 10], "uniform": [-0.5, 0.5]}],
        "target": "ethos-u55",
        "quantize": True,
    },
    "A graph with weights, in 16 bits": {
        "graph": [
            {"name": "y", "op": "conv2d", "args": ["$0", "$1"], "kwargs": {"padding": [1, 1]}},
            {"op": "relu", "args": ["$y"]},
        ],
        "inputs": [IMAGE, {"shape": [4, 3, 3, 3], "normal": [0, 0.2], "constant": True}],
        "target": "ethos-u85",
        "quantize": "16a8w",
    },
    "An op that must stay on the CPU": {
        "op": "masked_fill",
        "inputs": [{"shape": [4], "normal": [0, 1]}, {"data": [True, False, False, True]}, -1],
        "target": "ethos-u55",
        "expect": {"delegates": "any", "host_ops": {"where.self": 1}},
    },
    "Float, with a tighter tolerance": {
        "op": "softmax",
        "inputs": [IMAGE, 1],
        "target": "tosa",
        "tolerance": {"atol": 1e-5, "rtol": 1e-5},
    },
}

RUN_EXAMPLES: dict[str, dict[str, Any]] = {
    "Two ops on three targets": {
        "name": "activations",
        "labels": {"branch": "main"},
        "defaults": {"target": ["tosa", "ethos-u55", "ethos-u85"], "quantize": True},
        "jobs": [{"op": "sigmoid", "inputs": [IMAGE]}, {"op": "tanh", "inputs": [IMAGE]}],
    },
    "One op in several shapes": {
        "jobs": [
            {
                "op": "abs",
                "inputs": [{"normal": [0, 1]}],
                "target": "ethos-u55",
                "matrix": {"shape": [[8], [2, 3, 4]]},
            }
        ]
    },
}


def _body(media_type: str, **content: Any) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: content}}}


def _json_body(model: str, examples: dict[str, dict[str, Any]]) -> dict[str, Any]:
    named = {summary: {"summary": summary, "value": value} for summary, value in examples.items()}
    return _body("application/json", schema={"$ref": SCHEMAS + model}, examples=named)


JOB_BODY = _json_body("Job", JOB_EXAMPLES)
RUN_BODY = _json_body("Run", RUN_EXAMPLES)
CALL_BODY = _json_body("Call", {})
BLOB_BODY = _body("application/octet-stream", schema={"type": "string", "format": "binary"})


def request_schemas() -> dict[str, Any]:
    models = [(model, "validation") for model in (Job, Run, Call)]
    return dict(models_json_schema(models, ref_template=SCHEMAS + "{model}")[1]["$defs"])  # type: ignore[arg-type]

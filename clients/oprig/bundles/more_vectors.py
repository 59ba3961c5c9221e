"""Finds inputs for a bundle's further vectors, and has the service run the program on them."""

import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

import numpy as np

from oprig.bundles.vectors import Array, Bundled, Vector, choose, in_memory
from oprig.client.asynchronous import AsyncClient
from oprig.errors import ServiceError
from oprig.job.call import Call, Stack
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord

MOST_CALIBRATION = 8
# Random values are drawn from these shares of an input's range.
SHARES = (1, 1 / 4, 1 / 16, 1 / 64)


async def with_more(
    client: AsyncClient, record: JobRecord, first: Vector, known: list[Vector], count: int
) -> list[Vector]:
    """Runs more inputs only until `count` vectors are unsaturated."""
    device, candidates = uuid.uuid4().hex, list(known)
    chosen, wants_more = choose(first, candidates, count)
    async for source, arrays in _inputs(client, Job.parse(record.job), first, count):
        if not (wants_more and arrays):
            break
        pairs = zip(first.inputs, arrays, strict=True)
        inputs = [replace(one, values=array) for one, array in pairs]
        if outputs := await _run(client, record, device, inputs, first.outputs):
            candidates.append(
                replace(first, inputs=inputs, outputs=outputs, source=source, is_checked=False)
            )
            chosen, wants_more = choose(first, candidates, count)
    return chosen


async def _run(
    client: AsyncClient, record: JobRecord, device: str, inputs: list[Bundled], like: list[Bundled]
) -> list[Bundled] | None:
    """Returns None if the program refuses these inputs, or gives other shapes for them."""
    axes = (one.values.transpose(np.argsort(one.port.dim_order)) for one in inputs)
    stacks = [
        Stack.of(one.port.dtype, [1, *array.shape], array.tobytes())
        for one, array in zip(inputs, axes, strict=True)
    ]
    answer = await client.call(record, Call(device=device, inputs=stacks))
    result = answer.result
    if result and result.cause in ("run", "invalid_job", "unsupported"):
        return None
    if not (result and result.call and result.call.stacks):
        why = result.message if result else answer.state
        raise ServiceError(f"the program could not be run on more vectors: {why}")
    outputs = [
        replace(one, values=_read(stack, one))
        for one, stack in zip(like, result.call.stacks, strict=True)
    ]
    fits = all(a.values.shape == b.values.shape for a, b in zip(outputs, like, strict=True))
    return outputs if fits else None


def _read(stack: Stack, like: Bundled) -> Array:
    values = np.frombuffer(stack.data, like.values.dtype).reshape(stack.shape[1:])
    return values.transpose(like.port.dim_order).copy()


async def _inputs(
    client: AsyncClient, job: Job, first: Vector, count: int
) -> AsyncIterator[tuple[str, list[Array]]]:
    """Yields each candidate's source and its inputs in memory order, the most lifelike first."""
    fed = [operand.location for operand in job.plan.operands if not operand.tensor.constant]
    calibration = job.plan.calibration
    for number in range(0, len(calibration), -(-len(calibration) // MOST_CALIBRATION) or 1):
        tensors = [calibration[number].get(at) for at in fed]
        # Only a worker draws a job's random tensors.
        given = [one for one in tensors if one and one.blob and one.element_type != "bfloat16"]
        if len(given) == len(first.inputs):
            arrays = []
            for tensor, like in zip(given, first.inputs, strict=True):
                values = np.frombuffer(await client.download(str(tensor.blob)), tensor.element_type)
                arrays.append(in_memory(values.reshape(tensor.dimensions), like.port))
            yield f"calibration sample {number}", arrays
    rng = np.random.default_rng(job.seed)
    for _ in range(count):
        shuffled = (rng.permutation(one.values.ravel()) for one in first.inputs)
        pairs = zip(shuffled, first.inputs, strict=True)
        yield "the first vector's inputs, shuffled", [a.reshape(b.values.shape) for a, b in pairs]
    for share, about_zero in _spans(count):
        yield "random inputs", [_random(one, share, about_zero, rng) for one in first.inputs]


def _spans(count: int) -> Iterator[tuple[float, bool]]:
    for _ in range(count // 2):
        yield from ((share, about_zero) for share in SHARES for about_zero in (True, False))


def _random(like: Bundled, share: float, about_zero: bool, rng: np.random.Generator) -> Array:
    port, numbers = like.port, like.numbers
    if not numbers.size:
        return like.values
    finite = numbers[np.isfinite(numbers)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    if port.scale or port.dtype in ("int8", "uint8"):
        low, high = np.iinfo(port.dtype).min, np.iinfo(port.dtype).max
    elif not like.is_float:
        # Wider integers are mostly indices, and only those that the job gave are known to be valid.
        pool = [False, True] if port.dtype == "bool" else like.values.ravel()
        return np.asarray(rng.choice(pool, like.values.shape))
    elif low == high:
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    centre = np.clip(port.zero_point or 0, low, high) if about_zero else low / 2 + high / 2
    weights = rng.random(numbers.shape)
    drawn = (1 - share) * centre + share * ((1 - weights) * low + weights * high)
    dtype = "float32" if port.dtype == "bfloat16" else port.dtype
    return in_memory(np.asarray(drawn if like.is_float else np.rint(drawn)).astype(dtype), port)

"""Limits how much one request may ask for. Each limit is a setting, and a refusal names it."""

from typing import Any

from pydantic import Field, PositiveInt

from oprig.errors import InvalidRequest, Location, TooLarge
from oprig.job.expansion import repeated_by_nodes
from oprig.job.fields import Answer
from oprig.job.schema import Job
from oprig.job.tensor import tensors_in
from oprig.settings import limits_of

MIB = 2**20
# What a data set adds to the default `timeout_s`: several times what a sample usually takes.
SAMPLE_S, ELEMENT_S = 0.5, 2e-5


class Limits(Answer):
    # Messages and flags use these descriptions.
    max_body_bytes: PositiveInt = Field(default=32 * MIB, description="Bytes in a request body.")
    max_blob_bytes: PositiveInt = Field(default=512 * MIB, description="Bytes in a blob.")
    max_run_jobs: PositiveInt = Field(default=20_000, description="Jobs in a run, after fan-out.")
    max_run_bytes: PositiveInt = Field(
        default=256 * MIB, description="Bytes of jobs in a run, after defaults and fan-out."
    )
    max_repeated_values: PositiveInt = Field(
        default=2_000_000,
        description="Values repeated by defaults, fan-out, references or aliases.",
    )
    max_graph_steps: PositiveInt = Field(default=10_000, description="Nodes in a graph.")
    max_tensor_elements: PositiveInt = Field(
        default=100_000_000, description="Tensor elements in a job."
    )
    max_io_elements: PositiveInt = Field(
        default=32_000_000, description="Elements that a program takes, or gives."
    )
    max_samples: PositiveInt = Field(default=100_000, description="Samples in a data set.")
    max_kept_bytes: PositiveInt = Field(
        default=256 * MIB, description="Bytes of outputs kept from a data set."
    )
    max_nesting: PositiveInt = Field(
        default=32, description="Levels of lists and objects in a body."
    )
    max_timeout_s: PositiveInt = Field(default=3_600, description="Seconds that a job may ask for.")

    @classmethod
    def from_environment(cls) -> "Limits":
        return cls(**{limit.name: limit.read() for limit in limits_of(cls)})

    def excess(self, name: str, amount: float) -> str | None:
        """Says what is wrong if `amount` is past the named limit."""
        limit = getattr(self, name)
        if amount <= limit:
            return None
        what = str(type(self).model_fields[name].description).rstrip(".").lower()
        return f"too many {what}: the limit {name} is {limit:,} (set by OPRIG_{name.upper()})"

    def check(self, name: str, amount: float, at: Location = ()) -> None:
        if message := self.excess(name, amount):
            raise InvalidRequest.at(at, message)

    def check_size(self, name: str, amount: int) -> None:
        if message := self.excess(name, amount):
            raise TooLarge(message)

    def time_for(self, job: Job) -> float:
        """Returns its `timeout_s`. The default grows with its samples, up to the limit."""
        if "timeout_s" in job.model_fields_set or not job.samples:
            return job.timeout_s
        elements = sum(tensor.size for tensor in job.samples.inputs)
        grown = job.timeout_s + SAMPLE_S * job.samples.count + ELEMENT_S * elements
        return max(job.timeout_s, min(round(grown), self.max_timeout_s))

    def check_nesting(self, document: Any) -> None:
        level, depth = [document], 0
        while level := [item for item in level if isinstance(item, dict | list)]:
            depth += 1
            self.check("max_nesting", depth)
            level = [
                v for item in level for v in (item.values() if isinstance(item, dict) else item)
            ]

    def parse_job(self, fields: Any) -> Job:
        """Validates one job, and holds it to the limits."""
        if isinstance(fields, dict) and isinstance(fields.get("graph"), list):
            self.check("max_graph_steps", len(fields["graph"]), ("graph",))
            repeated = repeated_by_nodes(fields["graph"], fields.get("inputs"))
            self.check("max_repeated_values", repeated, ("graph",))
        job = Job.parse(fields)
        if "timeout_s" in job.model_fields_set:
            self.check("max_timeout_s", job.timeout_s, ("timeout_s",))
        if job.samples:
            self.check("max_samples", job.samples.count, ("samples",))
        tensors = dict(tensors_in(job)) | {o.location: o.tensor for o in job.plan.operands}
        elements = 0
        for location, tensor in tensors.items():
            elements += tensor.size
            self.check("max_tensor_elements", max(elements, *tensor.dimensions, 0), location)
        # These cost twice the memory that a constant does.
        fed = sum(o.tensor.size for o in job.plan.operands if not o.tensor.constant)
        self.check("max_io_elements", fed, ("inputs",))
        return job

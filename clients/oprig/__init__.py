"""The oprig client: say what to check, send it to a service, and read the verdict."""

from importlib.metadata import version

from oprig.assertions import CheckFailed, NoVerdict
from oprig.async_client import AsyncClient
from oprig.check import check
from oprig.client import Client
from oprig.errors import (
    CaptureError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    OprigError,
    ServiceError,
    SuiteError,
    TooLarge,
    Unreachable,
    WaitTimeout,
)
from oprig.job import Expect, Job, Quantize, Step, Tolerance, Xfail
from oprig.local import local_service
from oprig.options import Options
from oprig.records import JobRecord, RunRecord
from oprig.result import Result
from oprig.run import Run
from oprig.suite import Suite, load_suite
from oprig.tensor import Tensor

__version__ = version("oprig")

__all__ = [
    "AsyncClient",
    "CaptureError",
    "CheckFailed",
    "Client",
    "Conflict",
    "Expect",
    "Forbidden",
    "InvalidRequest",
    "Job",
    "JobRecord",
    "NoVerdict",
    "NotFound",
    "OprigError",
    "Options",
    "Quantize",
    "Result",
    "Run",
    "RunRecord",
    "ServiceError",
    "Step",
    "Suite",
    "SuiteError",
    "Tensor",
    "Tolerance",
    "TooLarge",
    "Unreachable",
    "WaitTimeout",
    "Xfail",
    "check",
    "load_suite",
    "local_service",
]

from . import capture as capture
from .client.assertions import CheckFailed, NoVerdict
from .client.asynchronous import AsyncClient
from .client.blocking import Client
from .client.checking import check, compile
from .client.device import Device
from .client.local import local_service
from .errors import (
    CaptureError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NoSpace,
    NotFound,
    OprigError,
    ServiceError,
    SuiteError,
    TooLarge,
    Unauthorized,
    Unreachable,
    WaitTimeout,
)
from .job.criteria import Expect, Tolerance, Xfail
from .job.options import Options
from .job.quantize import Quantize
from .job.run import Run
from .job.schema import Job
from .job.step import Step
from .job.tensor import Tensor
from .protocol.records import JobRecord, RunRecord
from .protocol.result import Result
from .suites.loading import Suite, load_suite
from .tuning.api import tune
from .tuning.outcome import Tuned

__version__: str

__all__ = [
    "AsyncClient",
    "CaptureError",
    "CheckFailed",
    "Client",
    "Conflict",
    "Device",
    "Expect",
    "Forbidden",
    "InvalidRequest",
    "Job",
    "JobRecord",
    "NoSpace",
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
    "Tuned",
    "Unauthorized",
    "Unreachable",
    "WaitTimeout",
    "Xfail",
    "check",
    "compile",
    "load_suite",
    "local_service",
    "tune",
]

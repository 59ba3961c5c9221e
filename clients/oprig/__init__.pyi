from . import capture as capture
from .assertions import CheckFailed, NoVerdict
from .async_client import AsyncClient
from .checking import check
from .client import Client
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
from .job import Expect, Job, Quantize, Step, Tolerance, Xfail
from .local import local_service
from .options import Options
from .records import JobRecord, RunRecord
from .result import Result
from .run import Run
from .suite import Suite, load_suite
from .tensor import Tensor

__version__: str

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
    "Unauthorized",
    "Unreachable",
    "WaitTimeout",
    "Xfail",
    "check",
    "load_suite",
    "local_service",
]

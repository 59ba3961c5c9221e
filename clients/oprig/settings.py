"""Lists every setting. Each is a variable such as `OPRIG_DATA_DIR`, and most are flags too.

A setting is read only by the part that uses it. Kubernetes, for one, puts `tcp://…` into the
`OPRIG_PORT` of every pod beside a service named oprig, and that must not stop a client.
"""

import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from oprig.errors import InvalidRequest

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True)
class Kind:
    """Turns text into a value. It serves as a `type` for argparse."""

    placeholder: str
    expected: str = "text"
    annotation: Any = str
    bounds: Mapping[str, Any] = field(default_factory=dict, hash=False)
    prepare: Callable[[str], Any] = str

    def __call__(self, text: str) -> Any:
        # pydantic takes longer to load than `oprig --help` may.
        from pydantic import Field, TypeAdapter, ValidationError

        bounded: Any = Annotated[self.annotation, Field(**self.bounds)]
        try:
            return TypeAdapter(bounded).validate_python(self.prepare(text))
        except ValidationError:
            raise ArgumentTypeError(f"expected {self.expected}, not {text!r}") from None


def whole_number(least: int, most: int | None = None) -> Kind:
    expected = f"a whole number from {least} " + (f"to {most}" if most else "up")
    return Kind("N", expected, int, {"ge": least, "le": most or 2**63 - 1})


URL = Kind("URL")
ADDRESS = Kind("HOST", prepare=lambda text: text.strip("[]"))
FILE = Kind("FILE", annotation=Path)
FOLDER = Kind("DIR", annotation=Path, prepare=lambda text: Path(text).expanduser().resolve())
POSITIVE = Kind("N", "a number above 0", float, {"gt": 0, "lt": 10**5})
SWITCH = Kind("0|1", "0 or 1", bool, prepare=str.strip)
RESET = Kind("HOW", prepare=lambda text: text.lower() if text.lower() in ("dtr", "rts") else text)
LEVELS = "debug, info, warning or error"
LEVEL = Kind("LEVEL", LEVELS, Literal["debug", "info", "warning", "error"], prepare=str.lower)


@dataclass(frozen=True)
class Setting:
    name: str
    kind: Kind
    meaning: str
    default: Any = None
    secret: bool = False
    """It may hold a password, so no process that runs users' jobs gets it."""

    @property
    def variable(self) -> str:
        return f"OPRIG_{self.name.upper()}"

    @property
    def given(self) -> str | None:
        """An empty variable counts as unset."""
        return os.environ.get(self.variable) or None

    def read(self) -> Any:
        try:
            return self.default if self.given is None else self.kind(self.given)
        except ArgumentTypeError as error:
            raise InvalidRequest.at((self.variable,), str(error)) from None


def split_boards(text: str | None) -> list[str]:
    """A variable parts several with commas, as a path may have a space."""
    return [url for part in (text or "").split(",") if (url := part.strip())]


def limits_of(model: "type[BaseModel]") -> list[Setting]:
    """Makes settings of the fields of `Limits`, which are not listed here as workers are sent
    them."""
    return [
        Setting(name, whole_number(1), f"most {row.description}".lower().rstrip("."), row.default)
        for name, row in model.model_fields.items()
    ]


# Reaching a service
SERVER = Setting("server", URL, "the service to use, instead of a private one", secret=True)
TOKEN = Setting("token", Kind("TOKEN"), "for a service that asks for one", secret=True)

# Reports
JUNIT = Setting("junit", FILE, "write JUnit XML")
MARKDOWN = Setting("markdown", FILE, "write a Markdown summary")
ARTIFACTS = Setting("artifacts", Kind("DIR", annotation=Path), "save each job's files here")
BASELINE = Setting(
    "baseline",
    Kind("RUN"),
    "compare with a run: its id, a label such as branch=main, or a file from --json",
)
ALLOW_GROWTH = Setting(
    "allow_growth", whole_number(0), "percent more error, time or memory that is no regression"
)

# The service
HOST = Setting("host", ADDRESS, "beyond loopback, tokens are required", "127.0.0.1")
PORT = Setting("port", whole_number(0, 65535), "0 takes a free one", 8000)
DATA_DIR = Setting("data_dir", FOLDER, "for jobs and blobs", "oprig-data")
DATABASE = Setting("database", URL, "postgresql://…, in place of SQLite", secret=True)
REDIS = Setting("redis", URL, "where idle workers wait, in place of the service", secret=True)
WORKERS = Setting("workers", whole_number(0, 1024), "local workers")
KEEP_DAYS = Setting("keep_days", POSITIVE, "delete what finished longer ago than this")
LEASE_S = Setting("lease_s", whole_number(5), "how long a worker may be silent", 15)
NO_RUNNER_S = Setting(
    "no_runner_s", POSITIVE, "how long a job waits for a runner that nobody offers", 60
)
STALL_S = Setting("stall_s", POSITIVE, "how long the queue may stand still and be healthy", 60)
LOG_LEVEL = Setting("log_level", LEVEL, LEVELS, "info")

# Workers
MEMORY_LIMIT_MIB = Setting("memory_limit_mib", whole_number(1), "for a job; else what fits")
ALIVE_FILE = Setting("alive_file", FILE, "touched whenever the service answers, for a health check")
CACHE_DIR = Setting("cache_dir", FOLDER, "for compiled programs; else the user's cache")
CACHE_MIB = Setting("cache_mib", whole_number(0), "the cache's size; 0 turns it off", 2048)
SHORTCUTS = Setting("shortcuts", SWITCH, "spare the toolchain repeated work", True)
TOOLCHAIN_DIR = Setting(
    "toolchain_dir", FOLDER, "for added toolchains; else the user's data folder"
)
WARM_TOOLCHAINS = Setting(
    "warm_toolchains", whole_number(1), "how many a worker keeps loaded; else what fits"
)
FIRST_TOOLCHAIN = Setting("first_toolchain", Kind("NAME"), "the one that a worker loads at once")
BOARD = Setting("board", URL, "a board's serial port, or a URL of pyserial's; several may be given")
BOARD_BAUD = Setting("board_baud", whole_number(300, 10**8), "the speed of a board's line", 921_600)
BOARD_RESET = Setting(
    "board_reset", RESET, "dtr, rts, or a command in which {board} is the board's URL"
)
# This is no setting. A private service for a .tflite has it, and its workers then start without
# torch, which is most of a toolchain's load. They load it for the first job that needs it.
WITHOUT_TORCH = "_OPRIG_WITHOUT_TORCH"
# The simulators import nothing of ours, and find these two in the environment that they are given.
FVP_PATH = Setting("fvp_path", Kind("DIRS"), "where to look for FVPs")
FIRMWARE_PATH = Setting("firmware_path", Kind("DIRS"), "where to look for their firmware")

ALL = [value for value in list(globals().values()) if isinstance(value, Setting)]

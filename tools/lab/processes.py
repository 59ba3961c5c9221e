"""Redis, PostgreSQL, API processes and workers, each of which can be killed and started again."""

import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

import httpx
import psycopg
from redis import Redis, RedisError

T = TypeVar("T")

ROOT = Path(__file__).parent.parent.parent
PATIENCE_S = 300

_CACHE = tempfile.TemporaryDirectory(prefix="oprig-cache-")


def until(condition: Callable[[], T | None], what: str = "the condition") -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return answer


def clean_environment(**settings: str) -> dict[str, str]:
    """The developer's settings, cache, toolchains and firmware must not reach a test."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("OPRIG_", "EXECUTORCH_ROOT"))}
    own = {"OPRIG_CACHE_DIR": _CACHE.name, "OPRIG_TOOLCHAIN_DIR": f"{_CACHE.name}/toolchains"}
    return kept | own | settings


def free_port() -> int:
    """Below the range that the kernel hands out, so that it stays free while its server is down."""
    for _ in range(1000):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", 15_000 + int.from_bytes(os.urandom(2)) % 15_000))
            return int(probe.getsockname()[1])
    raise OSError("no port is free")


def _program(name: str) -> str:
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian, "/usr/sbin"]))
    if found is None:
        raise FileNotFoundError(f"{name} is missing; run tools/install-system-packages.sh")
    return found


class Process:
    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        *,
        url: str = "",
        environment: dict[str, str] | None = None,
        user: str | None = None,
        crash: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.url = url
        self.log = log
        self._crash = crash
        self._start = functools.partial(
            subprocess.Popen,
            command,
            stdin=subprocess.DEVNULL,
            env=environment,
            user=user,
            cwd=tempfile.gettempdir(),
        )
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self.popen = self._start(stdout=output, stderr=output)

    def kill(self) -> None:
        # Under a shell's `&`, a new process ignores SIGQUIT until it has set its own handler.
        while self.popen.poll() is None:
            self.popen.send_signal(self._crash)
            self.popen.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(1)

    def wait_until(self, ready: Callable[[], object]) -> Self:
        def check() -> object:
            if self.popen.poll() is not None:
                raise ChildProcessError(self.log.read_text())
            with suppress(RedisError, httpx.TransportError, psycopg.OperationalError):
                return ready()
            return None

        until(check, self.log.stem)
        return self


class Lab(ExitStack):
    """Whatever it starts is killed when the `with` block ends."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.data_dir = folder / "data"
        self._started = 0
        folder.mkdir(parents=True, exist_ok=True)

    def redis(self) -> Process:
        port = free_port()
        settings = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", self.folder]
        command = [_program("redis-server"), *map(str, settings)]
        server = self._own(Process(command, self._log("redis"), url=f"redis://127.0.0.1:{port}/0"))
        return server.wait_until(lambda: Redis.from_url(server.url).ping())

    def postgresql(self) -> Process:
        # PostgreSQL will not run as root, and its own user cannot enter root's directories.
        user = "postgres" if os.geteuid() == 0 else None
        home = self.enter_context(tempfile.TemporaryDirectory(prefix="oprig-postgresql-"))
        if user:
            shutil.chown(home, user)
        create = [_program("initdb"), "-D", home, "-U", "oprig", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, user=user, cwd=home)
        port = free_port()
        url = f"postgresql://oprig@127.0.0.1:{port}/postgres"
        command = [_program("postgres"), "-D", home, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        # At SIGQUIT every one of its processes stops dead, as in a power cut.
        server = Process(command, self._log("postgresql"), url=url, user=user, crash=signal.SIGQUIT)
        return self._own(server).wait_until(lambda: new_database(server))

    def nginx(self, api: Process, location: str, certificate: Path | None = None) -> Process:
        """`location` is a block that passes to port 8000. The certificate's file has its key."""
        port = free_port()
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="oprig-nginx-")))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        tls = f" ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}"
        lines = [
            f"daemon off; master_process off; pid {home}/pid; error_log stderr; events {{}}",
            "http { access_log off;",
            *(f"{kind}_temp_path {home}/{kind};" for kind in kinds),
            f"server {{ listen 127.0.0.1:{port}{tls if certificate else ''};",
            location.replace("http://127.0.0.1:8000", api.url),
            "} }",
        ]
        (home / "nginx.conf").write_text("\n".join(lines))
        command = [_program("nginx"), "-e", "stderr", "-c", str(home / "nginx.conf")]
        url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
        server = self._own(Process(command, self._log("nginx"), url=url))
        return server.wait_until((home / "pid").exists)

    def api(self, *flags: str, **settings: str) -> Process:
        port = free_port()
        own = [f"--port={port}", f"--data-dir={self.data_dir}"]
        # As a variable, so that a flag can ask for some.
        settings = {"OPRIG_WORKERS": "0"} | settings
        api = self._python("api", ["oprig", "serve", *own, *flags], settings)
        api.url = f"http://127.0.0.1:{port}"
        return api.wait_until(lambda: httpx.get(f"{api.url}/healthz", trust_env=False).is_success)

    def worker(self, api: Process, *flags: str, real: bool = False, **settings: str) -> Process:
        start = ["oprig", "worker"] if real else ["tools.lab.light_worker"]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        # A worker that is killed leaves its directory behind.
        own = {"PYTHONPATH": path, "TMPDIR": str(self.folder)}
        return self._python("worker", [*start, f"--server={api.url}", *flags], own | settings)

    def _python(self, name: str, arguments: list[str], settings: dict[str, str]) -> Process:
        command = [sys.executable, "-P", "-m", *arguments]
        environment = clean_environment(**settings)
        return self._own(Process(command, self._log(name), environment=environment))

    def _log(self, name: str) -> Path:
        self._started += 1
        return self.folder / f"{name}{self._started}.log"

    def _own(self, process: Process) -> Process:
        self.callback(process.kill)
        return process


def new_database(server: Process) -> str:
    """Give the URL of an empty database on this server."""
    name = f"oprig_{os.urandom(6).hex()}"
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server.url.rpartition('/')[0]}/{name}"

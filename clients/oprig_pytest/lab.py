"""A pytest run talks to the service that it names, or to one private service."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from oprig import Client, Job, JobRecord, OprigError
    from oprig.capture.mapping import Blob

CHANNEL = "oprig_channel"
PRIVATE_PATIENCE_S = 3
QUIET_S = 60


class Lab:
    """Nothing starts, and nothing connects, until the first job."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._exits = ExitStack()
        self._starting = threading.Lock()
        self._private_url: str | None = None
        self._client: Client | None = None
        self._fault: OprigError | None = None
        config.add_cleanup(self.close)

    def close(self) -> None:
        self._exits.close()

    @property
    def client(self) -> Client:
        from oprig import Client, OprigError

        # Each test would otherwise wait out its own retries for a service that was never there.
        if self._fault:
            raise self._fault.with_traceback(None)
        if self._client is None:
            try:
                # A private service never comes back, and an xdist worker cannot see it die.
                patience: Any = (
                    {} if named_server(self._config) else {"restart_s": PRIVATE_PATIENCE_S}
                )
                client = self._exits.enter_context(Client(self._find_server(), **patience))
                client.health()
            except OprigError as error:
                self._fault = error
                raise
            self._client = client
        return self._client

    @cached_property
    def labels(self) -> dict[str, str]:
        from oprig.client.gate import run_labels

        return run_labels({}, self._config.getoption("oprig_label"), "--oprig-label")

    def run(self, job: Job, blobs: Mapping[str, Blob]) -> JobRecord:
        """Sends a job with what it needs of `blobs`, and waits for its end."""
        from oprig import OprigError

        for digest in blobs.keys() & job.blobs.values():
            self.client.upload(blobs[digest])
        fields: dict[str, Any] = {"labels": self.labels | job.labels}
        if (toolchain := toolchain_of(self._config)) and "toolchain" not in job.model_fields_set:
            fields["toolchain"] = toolchain
        record = self.client.submit(job.model_copy(update=fields))
        try:
            return self._wait(record)
        except OprigError:
            raise
        except BaseException:
            # Ctrl-C, or a time limit on the test: nobody will read this job's result.
            self.client.abandon(record)
            raise

    def share_with(self, node: Any) -> None:
        """Lets an xdist worker ask for the private service, which must outlast every worker."""
        channel = node.workerinput[CHANNEL] = node.gateway.newchannel()

        def answer(_request: None) -> None:
            try:
                channel.send((self.start_private(), None))
            except Exception as error:
                channel.send((None, str(error)))

        channel.setcallback(answer)

    def _wait(self, record: JobRecord) -> JobRecord:
        """A job waits for as long as the service has no worker, which must not look like a hang."""
        from oprig import Unreachable, WaitTimeout

        try:
            return self.client.wait(record, timeout_s=QUIET_S)
        except (WaitTimeout, Unreachable) as delay:
            capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                print(f"\noprig: {delay}", file=sys.stderr, flush=True)
        # Only a wait with no time limit rides out a whole restart of the service.
        return self.client.wait(record)

    def _find_server(self) -> str:
        from oprig import ServiceError

        if named := named_server(self._config):
            return named
        channel = getattr(self._config, "workerinput", {}).get(CHANNEL)
        if channel is None:
            return self.start_private()
        channel.send(None)
        url, fault = channel.receive()
        if url is None:
            raise ServiceError(fault)
        return str(url)

    def start_private(self) -> str:
        from oprig.client.local import local_service, usable_cores
        from oprig.settings import WORKERS

        if lent := self._config.getoption("oprig_within"):
            return str(lent)
        with self._starting:
            if self._private_url is None:
                # Each pytest process has one job in flight at most.
                processes = _processes(self._config) or usable_cores()
                workers = None if WORKERS.given else min(processes, usable_cores())
                service = local_service(workers=workers, toolchain=toolchain_of(self._config))
                self._private_url = self._exits.enter_context(service)
            return self._private_url


KEY = pytest.StashKey[Lab]()


def named_server(config: pytest.Config) -> str | None:
    from oprig.settings import SERVER

    return config.getoption("oprig_server") or SERVER.given


def _processes(config: pytest.Config) -> int | None:
    """Returns None for `-n auto`, until xdist has read it."""
    asked = len(config.getoption("tx", None) or ()) or config.getoption("numprocesses", None) or 1
    return asked if isinstance(asked, int) else None


def toolchain_of(config: pytest.Config) -> str | None:
    if not (names := set(config.getoption("oprig_toolchain"))):
        return None
    from oprig.job.toolchains import check_name

    try:
        if len(names) > 1:
            raise ValueError("give one; to compare two, run pytest again with --oprig-baseline")
        return check_name(names.pop())
    except ValueError as error:
        raise pytest.UsageError(f"--oprig-toolchain: {error}") from None


def lab_of(config: pytest.Config) -> Lab:
    if KEY not in config.stash:
        config.stash[KEY] = Lab(config)
    return config.stash[KEY]

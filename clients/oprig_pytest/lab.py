"""The service that a pytest run talks to: the one named, or one private service for the run."""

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

CHANNEL = "oprig_channel"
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
        config.add_cleanup(self._exits.close)

    @property
    def client(self) -> Client:
        from oprig import Client, OprigError

        # Each test would otherwise wait out its own retries for a service that was never there.
        if self._fault:
            raise self._fault.with_traceback(None)
        if self._client is None:
            try:
                client = self._exits.enter_context(Client(self._find_server()))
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

    def run(self, job: Job, blobs: Mapping[str, bytes]) -> JobRecord:
        """Send a job with what it needs of `blobs`, and wait for its end."""
        from oprig import OprigError

        for digest in blobs.keys() & job.blobs.values():
            self.client.upload(blobs[digest])
        record = self.client.submit(job.model_copy(update={"labels": self.labels | job.labels}))
        try:
            return self._wait(record)
        except OprigError:
            raise
        except BaseException:
            # Ctrl-C, or a time limit on the test: nobody will read this job's result.
            self.client.abandon(record)
            raise

    def share_with(self, node: Any) -> None:
        """Let an xdist worker ask for the private service, which must outlast every worker."""
        channel = node.workerinput[CHANNEL] = node.gateway.newchannel()

        def answer(_request: None) -> None:
            try:
                channel.send((self._start_private(), None))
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
            return self._start_private()
        channel.send(None)
        url, fault = channel.receive()
        if url is None:
            raise ServiceError(fault)
        return str(url)

    def _start_private(self) -> str:
        from oprig.client.local import local_service, usable_cores
        from oprig.settings import WORKERS

        with self._starting:
            if self._private_url is None:
                # Each pytest process has one job in flight at most.
                processes = len(self._config.getoption("tx", None) or [None])
                workers = None if WORKERS.given else min(processes, usable_cores())
                self._private_url = self._exits.enter_context(local_service(workers=workers))
            return self._private_url


KEY = pytest.StashKey[Lab]()


def named_server(config: pytest.Config) -> str | None:
    from oprig.settings import SERVER

    return config.getoption("oprig_server") or SERVER.given


def lab_of(config: pytest.Config) -> Lab:
    if KEY not in config.stash:
        config.stash[KEY] = Lab(config)
    return config.stash[KEY]

"""The runner `executorch` runs a program on the host. It is offered before torch is loaded."""

from oprig.job.targets import Family, served_by
from oprig_workers.runners.protocol import Launch, RunnerSession


class Host:
    executes = served_by("executorch")

    def missing(self, family: Family) -> str | None:
        return None

    def objection(self, launch: Launch) -> str | None:
        return None

    def open(self, launch: Launch) -> RunnerSession:
        from oprig_workers.runners.host_session import open_on_host

        return open_on_host(launch)

"""Works out what a job asks of a worker, and whether workers' offers meet it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from oprig.job.schema import Job
from oprig.job.targets import Target
from oprig.job.toolchains import DEFAULT
from oprig.protocol.records import Offer

NO_WORKER = "no worker is live"


def configuration(target: Target, memory_mode: str | None) -> str:
    """Names what a board's firmware is built for, such as `ethos-u55-128/Shared_Sram`."""
    return f"{target.name}/{memory_mode or target.npu.memory_mode}" if target.npu else ""


def queue_name(family: str, runner: str, toolchain: str) -> str:
    """Names the list in Redis on which workers with this runner listen."""
    return f"oprig.{family}.{runner}" + (f"@{toolchain}" if toolchain != DEFAULT else "")


def no_toolchain(name: str, known: Iterable[str]) -> str:
    return (
        f"no toolchain `{name}`: the toolchains are {', '.join(sorted(set(known)))}; "
        "`oprig toolchain add` makes one on a worker's machine"
    )


class Need(NamedTuple):
    family: str
    configuration: str
    runners: tuple[str, ...]
    """Any of these will do, and the first is best."""
    toolchain: str = DEFAULT
    format: str = "pte"
    worker: str | None = None
    """This one is preferred, as it holds a device's state."""

    @classmethod
    def of(cls, job: Job) -> "Need":
        target = job.canonical_target
        board = configuration(target, job.all_options.memory_mode)
        kind = job.program.format if job.program else "pte"
        worker = job.call.stream.worker if job.call and job.call.stream else None
        return cls(target.family, board, job.acceptable_runners, job.toolchain, kind, worker)

    @classmethod
    def parse(cls, text: str) -> "Need":
        rest, _, worker = text.partition(" !")
        rest, _, toolchain = rest.partition(" @")
        rest, _, kind = rest.partition(" .")
        family, board, *runners = rest.split(" ")
        return cls(
            family, board, tuple(runners), toolchain or DEFAULT, kind or "pte", worker or None
        )

    def __str__(self) -> str:
        named = [f".{self.format}"] if self.format != "pte" else []
        if self.toolchain != DEFAULT:
            named.append(f"@{self.toolchain}")
        if self.worker:
            named.append(f"!{self.worker}")
        return " ".join([self.family, self.configuration, *self.runners, *named])

    def has_toolchain(self, offers: Sequence[Offer]) -> bool:
        return any(offer.toolchain == self.toolchain for offer in offers)

    def is_warm(self, offers: Sequence[Offer]) -> bool:
        return any(offer.warm and offer.toolchain == self.toolchain for offer in offers)

    def best_runner(self, offers: Sequence[Offer]) -> str | None:
        kind = self.family, self.toolchain
        usable = {
            offer.runner
            for offer in offers
            if (offer.family, offer.toolchain) == kind
            and offer.runner in self.runners
            and (self.lacking(offer) or self._misfit(offer)) is None
        }
        return next((name for name in self.runners if name in usable), None)

    def objection(self, offers: Sequence[Offer]) -> str | None:
        """Says why none of these offers will do, or returns None if one will."""
        if not offers:
            return NO_WORKER
        if not self.has_toolchain(offers):
            return no_toolchain(self.toolchain, (offer.toolchain for offer in offers))
        if self.best_runner(offers):
            return None
        return "; ".join(f"no runner `{n}`: {self.why_not(n, offers)}" for n in self.runners)

    def why_not(self, runner: str, offers: Sequence[Offer]) -> str | None:
        kind = self.family, self.toolchain
        for_family = [offer for offer in offers if (offer.family, offer.toolchain) == kind]
        named = [offer for offer in for_family if offer.runner == runner]
        if not named:
            others = ", ".join(dict.fromkeys(offer.runner for offer in for_family))
            return f"the runners for {self.family} targets are {others}" if offers else NO_WORKER
        reasons = [self.lacking(offer) or self._misfit(offer) for offer in named]
        return None if None in reasons else reasons[0]

    def lacking(self, offer: Offer) -> str | None:
        """The format comes first: to install the runner would not help then."""
        return offer.lacks.get(self.format) or offer.reason

    def _misfit(self, offer: Offer) -> str | None:
        only, reason = offer.configurations, self.withdrawal(offer)
        if not reason and only and self.configuration and not set(self._names) & set(only):
            return f"it is there for {', '.join(only)}, but not for {self.configuration}"
        return reason

    def withdrawal(self, offer: Offer) -> str | None:
        return next(filter(None, map(offer.withdrawn.get, self._names)), None)

    @property
    def _names(self) -> tuple[str, str]:
        """An offer may name an NPU alone, for all its memory modes."""
        return self.configuration, self.configuration.partition("/")[0]

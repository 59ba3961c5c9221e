"""Finds the runners on this machine, and chooses one for a job."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from typing import NamedTuple, get_args

from oprig.job.programs import Format
from oprig.job.targets import PLUG_IN, Family
from oprig.protocol.records import Offer
from oprig.rules.need import Need
from oprig.rules.verdict import one_line
from oprig_workers.hardware.description import KnownBoard
from oprig_workers.messages.stop import Stop
from oprig_workers.runners.board import Board
from oprig_workers.runners.compile_only import CompileOnly
from oprig_workers.runners.fvp import Fvp, Qemu
from oprig_workers.runners.host import Host
from oprig_workers.runners.protocol import Launch, Runner
from oprig_workers.runners.sessions import keeps_state
from oprig_workers.runners.simulated import NUMPY, TOSA, TOSA_REFERENCE
from oprig_workers.runners.vulkan import Vulkan

NO_TFLITE = dict.fromkeys(
    ["fvp", "qemu"], "the Corstone firmware that oprig drives runs only ExecuTorch, not a .tflite"
)
BUILT_IN: dict[str, Runner] = {
    "board": Board(),
    "fvp": Fvp(),
    "qemu": Qemu(),
    "numpy": NUMPY,
    "vulkan": Vulkan(),
    "tosa": TOSA,
    "tosa-reference": TOSA_REFERENCE,
    "none": CompileOnly(),
    "executorch": Host(),
}


class PassedOver(NamedTuple):
    runner: str
    reason: str
    installed: bool
    """It is on this machine, and objects to this job alone."""

    def __str__(self) -> str:
        return f"no runner `{self.runner}`: {self.reason}"


@dataclass(frozen=True)
class Runners:
    by_name: Mapping[str, Runner]
    offers: list[Offer]

    def for_job(self, offers: list[Offer], board: KnownBoard | None) -> "Runners":
        """The supervisor knows what still works, and holds the board."""
        return Runners({**self.by_name, "board": Board(board)}, offers)

    def choose(self, launch: Launch) -> tuple[str, list[PassedOver]]:
        """Returns the first acceptable runner that takes the program, and why others did not."""
        family = launch.job.canonical_target.family
        need = Need.of(launch.job)
        missing = {
            offer.runner: need.lacking(offer) or need.withdrawal(offer)
            for offer in self.offers
            if offer.family == family
        }
        installed = {o.runner for o in self.offers if o.family == family and not o.reason}
        passed_over: list[PassedOver] = []
        for name in launch.job.acceptable_runners:
            reason = missing.get(name, f"it does not serve {family} targets")
            if (reason := reason or _objection(self.by_name[name], launch)) is None:
                return name, passed_over
            passed_over.append(PassedOver(name, reason, name in installed))
        raise Stop("no_runner", "; ".join(map(str, passed_over)))


def _objection(runner: Runner, launch: Launch) -> str | None:
    # The worker itself holds a state that is fed back.
    in_program = launch.program.has_state or not (launch.job.feedback or launch.job.call)
    if launch.job.is_ordered and in_program and not keeps_state(runner):
        return "it loads the program anew for each sample, so state would not carry over"
    return runner.objection(launch)


def find_runners(
    missing: Mapping[Format, str] | None = None, *, without_torch: bool = False
) -> Runners:
    """`missing` says why each front end that this machine lacks is not there.

    Without torch, only the runners for an Ethos-U can be tried. The others are offered untried.
    """
    offers_of = partial(_offers, missing=missing or {}, without_torch=without_torch)
    by_name = dict(BUILT_IN)
    offers = [offer for name, one in by_name.items() for offer in offers_of(name, one)]
    for entry in entry_points(group="oprig.runners"):
        free = PLUG_IN.fullmatch(entry.name) and entry.name not in by_name
        try:
            if not free:
                raise ValueError("it needs a name of its own, with a dot, as in `acme.devkit`")
            by_name[entry.name] = entry.load()()
            offers += offers_of(entry.name, by_name[entry.name])
        except (Exception, SystemExit) as error:
            # A broken plug-in must not take other runners with it, even one whose name it claims.
            name = entry.name if free else f"{entry.module}.{entry.name}"
            reason = one_line(f"the plug-in does not load: {error!r}")
            offers += [
                Offer(family=family, runner=name, executes="nothing", reason=reason)
                for family in get_args(Family)
            ]
    return Runners(by_name, offers)


def _offers(
    name: str, runner: Runner, missing: Mapping[Format, str], *, without_torch: bool
) -> list[Offer]:
    offers = []
    for family, executes in runner.executes.items():
        formats = getattr(runner, "formats", ("pte",)) if family == "ethos-u" else ("pte",)
        lacks: dict[str, str] = {kind: why for kind, why in missing.items() if kind in formats}
        useless = len(lacks) == len(formats)
        reason = next(iter(lacks.values())) if useless else None
        if not (useless or (without_torch and family != "ethos-u")):
            reason = runner.missing(family)
        for kind in {*get_args(Format)}.difference(formats):
            lacks[kind] = NO_TFLITE.get(name) or f"it takes no .{kind}"
        configurations = getattr(runner, "configurations", None)
        offers.append(
            Offer(
                family=family,
                runner=name,
                executes=executes,
                reason=reason,
                configurations=configurations,
                lacks=lacks,
            )
        )
    return offers

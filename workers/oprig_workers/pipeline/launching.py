"""Chooses the runner for a program, and gathers what that runner is given."""

from dataclasses import dataclass

from oprig.job.schema import Job
from oprig.job.targets import FIRMWARE, PLUG_IN, Executed
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.context import JobContext
from oprig_workers.programs.program import BoardMemory
from oprig_workers.runners.protocol import Launch, Runner, RunnerSession
from oprig_workers.runners.registry import PassedOver, Runners
from oprig_workers.runners.sessions import open_session
from oprig_workers.runners.simulated import NUMPY, WithCheckedReads


@dataclass(frozen=True)
class RunnerChoice:
    name: str
    runner: Runner
    executed: Executed
    passed_over: list[PassedOver]
    """These say why each better runner does not take the job."""

    @property
    def runs_firmware(self) -> bool:
        """The CPU's kernels are then the board's, even if nothing is delegated."""
        # Our own agent leaves them to the host.
        return self.name != "board" and any(
            one in FIRMWARE for one in self.runner.executes.values()
        )

    def open(self, launch: Launch) -> RunnerSession:
        session = open_session(self.runner, launch)
        if self.executed != "nothing" and (self.name == "board" or PLUG_IN.fullmatch(self.name)):
            return WithCheckedReads(session, NUMPY.open(launch))
        return session

    @property
    def found(self) -> PartialResult:
        notes = [
            f"Ran on `{self.name}`, as `{other.runner}` does not take this job: {other.reason}."
            for other in self.passed_over
            if other.installed
        ]
        missing = [str(other) for other in self.passed_over if not other.installed]
        success = ""
        if self.executed == "nothing":
            success = "compiles as expected; nothing was run"
        return PartialResult(
            runner=self.name,
            missing_runners=missing,
            executed=self.executed,
            notes=notes,
            success=success,
        )


def launch_of(
    job: Job, under_test: ProgramUnderTest, context: JobContext, memory: BoardMemory | None
) -> Launch:
    """Also saves the TOSA graphs and Vela's reports as artifacts."""
    delegates, artifacts = under_test.program.delegates, context.folder.artifacts
    graphs = {blob: source.tosa for blob, source in under_test.sources.items()}
    graphs |= {d.blob: d.blob for d in delegates if d.backend == "TOSABackend"}
    for index, delegate in enumerate(delegates):
        if delegate.blob in graphs:
            (artifacts / f"delegate{index}.tosa").write_bytes(graphs[delegate.blob])
    sources = (
        [under_test.vela_report]
        if under_test.vela_report
        else [under_test.sources.get(d.blob) for d in delegates]
    )
    for index, source in enumerate(sources):
        for name, text in source.reports.items() if source else ():
            (artifacts / f"vela{index}_{name}.csv").write_text(text)
    # The pools are those of ExecuTorch's stock firmware. A board has only its memories.
    if memory and not job.board and under_test.program.format == "pte":
        parts = under_test.program.ram_parts(taking_turns=True)
        scratch = sum(one.bytes for one in parts if one.place == "scratch")
        if scratch > memory.scratch_pool:
            raise Stop(
                "budget",
                f"the program needs {scratch:,} bytes of scratch memory, but a board in the "
                f"mode {memory.memory_mode} has a pool of {memory.scratch_pool:,}; Vela uses less "
                "with `arena_cache_size` or `optimise: Size`",
            )
    inputs = under_test.feed(under_test.data.inputs)
    return Launch(job, under_test.program, inputs, graphs, memory, artifacts, context.deadline)


def choose_runner(launch: Launch, runners: Runners) -> RunnerChoice:
    job = launch.job
    name, passed_over = runners.choose(launch)
    runner = runners.by_name[name]
    executed = runner.executes[job.canonical_target.family]
    if not launch.program.delegates and executed != "nothing":
        executed = "kernels"
    if (asked := job.expect.executed) not in (None, executed):
        reason = f"the job asks for `{asked}`, but `{name}` would execute `{executed}`"
        raise Stop("no_runner", "; ".join([reason, *map(str, passed_over)]))
    if executed == "nothing" and job.expect.outputs:
        raise Stop("invalid_job", f"`{name}` runs nothing, so `expect.outputs` cannot be checked")
    return RunnerChoice(name, runner, executed, passed_over)

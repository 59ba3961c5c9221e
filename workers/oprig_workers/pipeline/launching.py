"""Getting a program to a runner: what the runner is given, and which one it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig_workers.cases.arrays import Array
from oprig_workers.cases.case import Case
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.subject import Subject
from oprig_workers.programs.program import Memory
from oprig_workers.runners.protocol import Execution, Launch, Runner, Stateful
from oprig_workers.runners.registry import PassedOver, Runners


@dataclass(frozen=True)
class Choice:
    name: str
    runner: Runner
    executed: Executed
    passed_over: list[PassedOver]
    """Why each runner that would have been better does not take the job."""

    def start(self, launch: Launch) -> Callable[[list[Array]], Execution]:
        """A function that runs one sample. Only ordered samples share the program's memory."""
        if isinstance(self.runner, Stateful) and launch.job.is_ordered:
            return self.runner.start(launch)
        return lambda inputs: self.runner.run(replace(launch, inputs=inputs))

    @property
    def facts(self) -> Facts:
        notes = [
            f"Ran on `{self.name}`, as `{other.runner}` does not take this job: {other.reason}."
            for other in self.passed_over
            if other.installed
        ]
        missing = [str(other) for other in self.passed_over if not other.installed]
        success = "compiles as expected; nothing was run" * (self.executed == "nothing")
        return Facts(
            runner=self.name,
            missing_runners=missing,
            executed=self.executed,
            notes=notes,
            success=success,
        )


def launch_of(
    job: Job, case: Case, subject: Subject, bench: Bench, memory: Memory | None
) -> Launch:
    """This also keeps the TOSA graphs and Vela's reports as artifacts."""
    delegates, artifacts = subject.program.delegates, bench.folder.artifacts
    graphs = {blob: source.tosa for blob, source in subject.sources.items()}
    graphs |= {d.blob: d.blob for d in delegates if d.backend == "TOSABackend"}
    for index, delegate in enumerate(delegates):
        if delegate.blob in graphs:
            (artifacts / f"delegate{index}.tosa").write_bytes(graphs[delegate.blob])
    sources = [subject.whole] if subject.whole else [subject.sources.get(d.blob) for d in delegates]
    for index, source in enumerate(sources):
        for name, text in source.reports.items() if source else ():
            (artifacts / f"vela{index}_{name}.csv").write_text(text)
    # The pools are those of ExecuTorch's stock firmware. A board has only its memories.
    if memory and not job.board and subject.program.format == "pte":
        scratch = sum(one.bytes for one in subject.program.holdings if one.place == "scratch")
        if scratch > memory.scratch_pool:
            raise Stop(
                "budget",
                f"the program needs {scratch:,} bytes of scratch memory, but a board in the "
                f"mode {memory.memory_mode} has a pool of {memory.scratch_pool:,}; Vela uses less "
                "with `arena_cache_size` or `optimise: Size`",
            )
    inputs = subject.feed(case.inputs)
    return Launch(job, subject.program, inputs, graphs, memory, artifacts, bench.deadline)


def choose_runner(launch: Launch, runners: Runners) -> Choice:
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
    return Choice(name, runner, executed, passed_over)

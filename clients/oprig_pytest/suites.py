"""Collects suite files as tests, one for each job after fan-out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from oprig import CheckFailed, Job, SuiteError, load_suite
from oprig.client.assertions import result_of
from oprig.job.limits import Limits
from oprig.job.toolchains import DEFAULT
from oprig.spelling import printable
from oprig_pytest import outcomes
from oprig_pytest.lab import lab_of
from oprig_pytest.targets import targets_of


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["SuiteJob"]:
        try:
            suite = load_suite(self.path, defaults={"target": targets_of(self.config)})
        except SuiteError as error:
            raise self.CollectError(str(error)) from None
        seen: Counter[str] = Counter()
        for _, job in suite.run.expand(Limits.from_environment()):
            name = _test_name(job)
            seen[name] += 1
            yield SuiteJob.from_parent(
                self,
                name=name if seen[name] == 1 else f"{name}#{seen[name]}",
                job=job.model_copy(update={"labels": suite.run.labels | job.labels}),
                blobs=suite.blobs,
            )


class SuiteJob(pytest.Item):
    def __init__(self, *, job: Job, blobs: dict[str, bytes], **node: Any) -> None:
        super().__init__(**node)
        self._job, self._blobs = job, blobs

    def runtest(self) -> None:
        record = lab_of(self.config).run(self._job, self._blobs)
        outcomes.note_job(self, record)
        result_of(record)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CheckFailed):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _test_name(job: Job) -> str:
    # In a test's id, `::` parts one node from the next, and the first `[` starts the parameters.
    name = printable(job.case_name).replace("::", ":").replace("[", "(").replace("]", ")")
    toolchain = f"-{job.toolchain}" if job.toolchain != DEFAULT else ""
    return f"{name}[{job.canonical_target.name}-{job.scheme}{toolchain}]"

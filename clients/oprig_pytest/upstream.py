"""Under `pytest --oprig`, tests for ExecuTorch's Arm harness run their programs on oprig."""

from collections.abc import Generator
from typing import Any

import pytest

from oprig import NoVerdict, OprigError
from oprig_pytest import harness, outcomes
from oprig_pytest.lab import lab_of


class UpstreamHook:
    def __init__(self, config: pytest.Config) -> None:
        self._lab = lab_of(config)
        self._item: pytest.Item | None = None
        harness.check_fit()
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        harness.stand_in(patch, self._launch)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        self._item = item
        yield
        self._item = None

    def _launch(self, stage: Any, inputs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return self._run(stage, inputs)
        except OprigError as error:
            # The test knows nothing of oprig, and may take this for the failure that it expects.
            if self._item:
                outcomes.note_error(self._item, error)
            raise

    def _run(self, stage: Any, inputs: Any) -> Any:
        """A program that fails is a RuntimeError, as on an FVP: upstream's xfails name that."""
        __tracebackhide__ = True
        # It imports ExecuTorch, which the check of the fit must be the first to do.
        from oprig_pytest import board

        if missing := board.missing_kernels(stage):
            remedy = (
                "even the build with portable ops has only those in its setup_testing.sh"
                if stage.use_portable_ops
                else "`pipeline.tester.use_portable_ops = True` asks for the build that has more"
            )
            raise RuntimeError(
                f"the program calls {', '.join(missing)} on the CPU, {harness.NOT_LINKED}; {remedy}"
            )
        name = outcomes.next_name(self._item) if self._item else None
        record = self._lab.run(*board.program_job(stage, inputs, name))
        if self._item:
            outcomes.note_job(self._item, record)
        result = record.result
        if result is None or result.verdict == "error":
            raise NoVerdict(record)
        # Upstream feeds some programs inputs that clip, and clips those of its reference too.
        causes = {result.cause, *(finding.cause for finding in result.findings)}
        if result.verdict != "pass" and causes != {"quantization"}:
            raise RuntimeError(f"the program fails on {record.target}: {result.message}")
        return board.outputs_of(self._lab.client, stage, record)

"""Run ExecuTorch's Arm op tests as far as their TOSA graphs.

This changes PyTorch and ExecuTorch for the rest of the process, so it is a program of its own:

    python -m tools.conformance.collect [--no-shortcuts] DIRECTORY [TEST_FILE ...]
"""

import argparse
import gc
import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import pytest
from executorch.backends.arm.test import common
from executorch.backends.arm.test.tester.test_pipeline import BasePipeline

from tools.conformance import shortcuts
from tools.conformance.capture import store_delegates, without_vela
from tools.conformance.corpus import NOTHING_DELEGATED, NOTHING_LOWERED, Corpus, Delegate, Source
from tools.conformance.isolation import Lost, isolated
from tools.conformance.progress import counted

UPSTREAM_TESTS = Path(common.__file__).parent
CPU_S = 300
FINAL_STAGES = {"to_edge_transform_and_lower", "partition"}
LOWERING_STAGES = {"quantize", "export", "run_passes", "to_edge", *FINAL_STAGES}


class Collector:
    """A pytest plugin that takes the place of the test loop and of `BasePipeline.run`."""

    def __init__(self, corpus: Corpus, *, take_shortcuts: bool) -> None:
        self.corpus = corpus
        self.take_shortcuts = take_shortcuts
        self.lowered: list[list[Delegate]] = []
        self.error: BaseException | None = None

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("a file of tests cannot be imported")
        # VGF tests lower the same graphs as the TOSA tests, and then need another compiler.
        tests = {_name(item): item for item in session.items if "vgf" not in _function(item)}
        self.corpus.add_planned(tests)
        done = {source.name for source in self.corpus.sources()}
        todo = [tests[name] for name in widest_first(list(tests)) if name not in done]

        BasePipeline.run = lambda pipeline: self._lower(pipeline)
        gc.freeze()
        log = self.corpus.directory / "collect.log"
        answers = isolated(self._collect, todo, cpu_s=CPU_S, log=log)
        for item, answer in counted(answers, "collect", len(todo)):
            if isinstance(answer, Lost):
                answer = Source(name=_name(item), why_none=answer.reason)
            self.corpus.add_source(answer)
        return True

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            self.error = call.excinfo.value

    def _collect(self, item: pytest.Item) -> Source:
        # One collection of the young objects after a test costs far less than many during it.
        gc.disable()
        with shortcuts.applied() if self.take_shortcuts else nullcontext():
            source = self._run_test(item)
        # A failure counts only if it happens without the shortcuts too.
        if self.take_shortcuts and isinstance(self.error, Exception):
            source = self._run_test(item)
        gc.collect(0)
        return source

    def _run_test(self, item: pytest.Item) -> Source:
        self.lowered, self.error = [], None
        with without_vela():
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if delegates := tuple(chain.from_iterable(self.lowered)):
            return Source(name=_name(item), delegates=delegates)
        if self.error is not None:
            return Source(name=_name(item), why_none=_root_cause(self.error))
        why_none = NOTHING_DELEGATED if self.lowered else NOTHING_LOWERED
        return Source(name=_name(item), why_none=why_none)

    def _lower(self, pipeline: Any) -> None:
        for stage in pipeline._stages:
            if stage.id in LOWERING_STAGES:
                stage()
            if stage.id in FINAL_STAGES:
                program = pipeline.tester.get_artifact().exported_program()
                self.lowered.append(store_delegates(self.corpus, program, pipeline.test_data))
                return


def widest_first(names: Sequence[str]) -> list[str]:
    """One case of every test function, and then the rest, with the functions taking turns.

    Of the rest, the NPUs' cases go first: their graphs check both simulators.
    """
    by_function = defaultdict(list)
    for name in names:
        by_function[name.partition("[")[0]].append(name)
    rng = random.Random(0)
    turns = {}
    for function, cases in by_function.items():
        rng.shuffle(cases)
        for position, name in enumerate(cases):
            stage = 0 if position == 0 else 2 if "_tosa_" in function else 1
            turns[name] = stage, position, rng.random()
    return sorted(names, key=turns.__getitem__)


def _name(item: pytest.Item) -> str:
    return item.nodeid.removeprefix("ops/")


def _function(item: pytest.Item) -> str:
    return item.name.partition("[")[0].lower()


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-shortcuts", action="store_true")
    parser.add_argument("directory", type=Path)
    parser.add_argument("files", nargs="*", default=[""])
    arguments = parser.parse_args()
    corpus = Corpus(arguments.directory)
    corpus.directory.mkdir(parents=True, exist_ok=True)
    paths = [UPSTREAM_TESTS / "ops" / file for file in arguments.files]
    options = [
        "--config-file=/dev/null",
        f"--rootdir={UPSTREAM_TESTS}",
        "--assert=plain",
        "--capture=no",
        "--tb=no",
        "-qq",
        *("-p", "no:cacheprovider", "-p", "no:logging", "-p", "no:unraisableexception"),
        "--disable-warnings",
        "--disable-plugin-autoload",
    ]
    collector = Collector(corpus, take_shortcuts=not arguments.no_shortcuts)
    return pytest.main([*options, *map(str, paths)], plugins=[collector])


if __name__ == "__main__":
    sys.exit(main())

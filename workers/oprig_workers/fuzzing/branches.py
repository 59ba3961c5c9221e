"""Records which branches of the Arm back end's passes a job takes.

A tracer would be called for each of the millions of calls that compiling makes. So the passes'
functions are given other code for the length of a job, in which each condition reports its answer.
"""

import ast
import functools
import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from oprig.job.draw import BRANCHES
from oprig_workers.internals.private import ARM

PASSES = f"{ARM}._passes"
REPORTER = "_oprig_branch"


class Pass(NamedTuple):
    module: ModuleType
    source: str
    branches: int
    reporting: dict[FunctionType, CodeType]


@functools.cache
def passes() -> dict[str, Pass]:
    """Returns the passes by the names of their files."""
    import_module(PASSES)
    names = sorted(name for name in sys.modules if name.startswith(f"{PASSES}."))
    return {name.removeprefix(f"{PASSES}."): instrument(sys.modules[name]) for name in names}


@contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Writes the artifact, whether or not the job compiles."""
    with watching(passes()) as taken:
        try:
            yield
        finally:
            rows = {n: {"of": p.branches, "taken": sorted(taken[n])} for n, p in passes().items()}
            (folder / BRANCHES).write_text(json.dumps(rows))


@contextmanager
def watching(watched: dict[str, Pass]) -> Iterator[dict[str, set[int]]]:
    """The branches of condition `n` are `2n` for false and `2n + 1` for true."""
    taken: dict[str, set[int]] = {name: set() for name in watched}
    plain = {function: function.__code__ for one in watched.values() for function in one.reporting}
    for name, one in watched.items():
        setattr(one.module, REPORTER, functools.partial(_report, taken[name]))
        for function, code in one.reporting.items():
            function.__code__ = code
    try:
        yield taken
    finally:
        for function, code in plain.items():
            function.__code__ = code


def _report(taken: set[int], condition: int, value: object) -> bool:
    answer = bool(value)
    taken.add(2 * condition + answer)
    return answer


def instrument(module: ModuleType) -> Pass:
    path = str(module.__file__)
    source = Path(path).read_text("utf-8")
    tree = ast.parse(source)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    inside = (node for function in functions for node in ast.walk(function))
    choices = dict.fromkeys(n for n in inside if isinstance(n, ast.If | ast.IfExp | ast.While))
    for number, choice in enumerate(choices):
        call = ast.Call(ast.Name(REPORTER, ast.Load()), [ast.Constant(number), choice.test], [])
        choice.test = ast.fix_missing_locations(ast.copy_location(call, choice.test))
    codes = {_place(code): code for code in _codes(compile(tree, path, "exec", dont_inherit=True))}
    reporting = {
        function: codes[place]
        for function in _functions(module, module.__name__)
        if (place := _place(function.__code__)) in codes
    }
    return Pass(module, source, 2 * len(choices), reporting)


def _place(code: CodeType) -> tuple[object, ...]:
    return code.co_filename, code.co_qualname, code.co_firstlineno, code.co_freevars


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes(inner)


def _functions(holder: Any, module: str) -> Iterator[FunctionType]:
    """Skips functions behind a cache, which only the first job of a process would reach."""
    for member in list(vars(holder).values()):
        if isinstance(member, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(member, stop=lambda f: hasattr(f, "cache_clear"))  # type: ignore[arg-type]
            yield from [function] if isinstance(function, FunctionType) else []
        elif isinstance(member, type) and member.__module__ == module and member is not holder:
            yield from _functions(member, module)

"""Reads a suite's YAML. Text stays as typed, and aliases are measured before they expand."""

import warnings
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from oprig.errors import InvalidRequest
from oprig.job.documents import read_json, write_json
from oprig.job.fields import means_text
from oprig.job.limits import Limits
from oprig.spelling import quote

TAG = "tag:yaml.org,2002:"


def read_yaml(data: bytes, limits: Limits) -> Any:
    # YAML 1.2, in which 1e-3 is a number and `no` is a word. The C parser knows only 1.1.
    yaml = YAML(typ="safe", pure=True)
    try:
        # To give an anchor's name again is valid YAML, of which ruamel warns.
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            root = yaml.compose(data)
        if root is None:
            return None
        _check_size(root, limits)
        document = yaml.constructor.construct_document(_with_text(root, (), {}))
        return read_json(write_json(document), limits)
    except InvalidRequest:
        raise
    except RecursionError:
        raise InvalidRequest.at((), str(limits.excess("max_nesting", float("inf")))) from None
    # The last four are how ruamel meets a value that its tag does not fit, as in `!!bool 2`.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InvalidRequest.at((), f"not valid YAML: {_describe(error)}") from None


def _describe(error: Exception) -> str:
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1}, column {mark.column + 1}: {getattr(error, 'problem', '')}"
    return " ".join(str(error).split())


class _Size(NamedTuple):
    values: int
    characters: int


def _check_size(root: Node, limits: Limits) -> None:
    sizes: dict[Node, _Size] = {}
    repeated = 0

    def weigh(node: Node) -> _Size:
        nonlocal repeated
        if node in sizes:
            repeated += sizes[node].values
            limits.check("max_repeated_values", repeated)
        elif isinstance(node, ScalarNode):
            sizes[node] = _Size(1, len(node.value))
        else:
            mapping = isinstance(node, MappingNode)
            children = [child for pair in node.value for child in pair] if mapping else node.value
            parts = list(map(weigh, children))
            sizes[node] = _Size(1 + sum(p.values for p in parts), sum(p.characters for p in parts))
        return sizes[node]

    if excess := limits.excess("max_body_bytes", weigh(root).characters):
        raise InvalidRequest.at((), f"with its aliases written out, this has {excess}")


def _with_text(node: Node, path: tuple[str, ...], done: dict[Any, Node]) -> Node:
    """Copies the nodes, and marks as a string each that is meant as text.

    `path` is the last two fields that lead here. An anchor may be text in one place and a number
    in another, so it is copied once for each.
    """
    if isinstance(node, ScalarNode):
        # No field of a job is a date.
        text = node.tag == f"{TAG}timestamp" or (_is_core(node) and means_text(path, node.value))
        return _string(node) if text else node
    if (node, path) not in done:
        if isinstance(node, SequenceNode):
            value: list[Any] = [_with_text(item, path, done) for item in node.value]
        else:
            _refuse_repeats(node)
            value = [
                (key, _with_text(item, path, done))
                if key.tag == f"{TAG}merge"
                else (_string(key), _with_text(item, (*path[-1:], key.value), done))
                for key, item in node.value
            ]
        done[node, path] = type(node)(node.tag, value, node.start_mark, node.end_mark)
    return done[node, path]


def _is_core(node: Node) -> bool:
    return node.tag in (f"{TAG}int", f"{TAG}float", f"{TAG}bool", f"{TAG}null", f"{TAG}value")


def _string(node: Node) -> Node:
    return ScalarNode(f"{TAG}str", node.value, node.start_mark, node.end_mark)


def _refuse_repeats(mapping: Node) -> None:
    """ruamel lets a repeated key pass in a mapping that also has a merge."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise MarkedYAMLError(problem="a key must be a word", problem_mark=key.start_mark)
        if key.value in seen:
            problem = f"the field {quote(key.value)} is given twice"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)

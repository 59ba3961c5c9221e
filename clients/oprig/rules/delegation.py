"""Counts the ops of a job that stayed on the CPU."""

from collections import Counter

from oprig.protocol.result import Result


def host_ops(target: str, result: Result | None) -> Counter[str]:
    """On `portable` there is nowhere else for an op to be, so none is listed."""
    listed = result.delegation.host_ops if result and result.delegation else []
    return Counter(host.op for host in listed if target != "portable")

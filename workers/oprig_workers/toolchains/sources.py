"""Checks what a new toolchain is to be made from, before anything is made."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from oprig.errors import InvalidRequest
from oprig.spelling import quote
from oprig_workers.toolchains.checkout import ARM, find_sources

# ExecuTorch pins these exactly, and pip would refuse another version in the same call.
PINNED_BY_EXECUTORCH = ("ethos-u-vela", "tosa-tools", "ml-dtypes")
# Of the extra `worker`, the toolchain itself, and what only the supervisor uses.
NOT_BROUGHT = ("torch", "executorch", "ethos-u-vela", "pip", "redis")


@dataclass(frozen=True)
class Sources:
    requirements: list[Requirement]
    python: Path | None
    checkout: Path | None

    @classmethod
    def of(cls, requirements: Sequence[str], python: str | None, checkout: str | None) -> "Sources":
        if not (requirements or python or checkout):
            raise InvalidRequest.at((), "say what to make it from: --with, --checkout or --python")
        return cls(
            [_read_requirement(text) for text in requirements],
            _find_python(python) if python else None,
            _find_checkout(checkout) if checkout else None,
        )

    def installs(self) -> list[list[str]]:
        """Lists the arguments of each call of pip. What is there already, as torch is, stays."""
        first = _needs_of_oprig() if self.python else []
        last: list[str] = []
        for requirement in self.requirements:
            name = canonicalize_name(requirement.name)
            if name == "executorch":
                requirement = Requirement(str(requirement))
                requirement.extras = {*requirement.extras, "ethos-u"}
                # 1.5 does not say that it needs torch.
                first.append("torch")
            (last if name in PINNED_BY_EXECUTORCH else first).append(str(requirement))
        return [call for call in (first, last) if call]


def _read_requirement(text: str) -> Requirement:
    wheel = Path(text).expanduser()
    if text.endswith(".whl") and os.path.isfile(wheel):  # noqa: PTH113 (it never raises)
        text = f"{wheel.name.partition('-')[0]} @ {wheel.absolute().as_uri()}"
    try:
        if not text.endswith(".whl") or "@" in text:
            return Requirement(text)
    except InvalidRequirement:
        pass
    message = (
        f"expected a wheel's file, or a requirement such as executorch==1.4.1, not {quote(text)}"
    )
    raise InvalidRequest.at(("--with",), message)


def _find_python(text: str) -> Path:
    given = Path(text).expanduser()
    found = shutil.which(given / "bin/python" if given.is_dir() else os.path.expanduser(text))  # noqa: PTH111 (it keeps a leading ./)
    if found is None:
        raise InvalidRequest.at(("--python",), f"{quote(text)} is not a program")
    # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
    return Path(found).absolute()


def _find_checkout(text: str) -> Path:
    if (found := find_sources(Path(text).expanduser().resolve())) is None:
        message = f"{quote(text)} is no checkout of ExecuTorch, as it has no {ARM}"
        raise InvalidRequest.at(("--checkout",), message)
    return found


def _needs_of_oprig() -> list[str]:
    needs = []
    for requirement in map(Requirement, requires("oprig") or []):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": "worker"})
        if wanted and canonicalize_name(requirement.name) not in ("oprig", *NOT_BROUGHT):
            requirement.marker = None
            needs.append(str(requirement))
    return needs

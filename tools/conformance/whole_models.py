"""The whole models of the corpus. Lowering them needs PyTorch, so a child process does it."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.conformance.corpus import MODEL_PREFIX, Corpus, Delegate

ROOT = Path(__file__).parents[2]
ARCHITECTURES = ("resnet18", "mobilenet_v2")
# Their graphs are checked on the TOSA simulator too.
TARGETS = ("ethos-u55-128", "ethos-u85-128")


@dataclass(frozen=True)
class Model:
    """A whole int8 model, for a square image of `size` pixels."""

    architecture: str
    size: int
    target: str

    @property
    def name(self) -> str:
        return f"{MODEL_PREFIX}{self.architecture}/{self.size}/{self.target}"

    @classmethod
    def named(cls, name: str) -> "Model":
        architecture, size, target = name.removeprefix(MODEL_PREFIX).split("/")
        return cls(architecture, int(size), target)


STANDARD = [Model(name, 224, target) for name in ARCHITECTURES for target in TARGETS]


def ensure(corpus: Corpus, models: Sequence[Model]) -> dict[Model, Delegate]:
    """Each model's delegate, after lowering those that the corpus lacks."""
    present = {source.name for source in corpus.sources()}
    if missing := [model.name for model in models if model.name not in present]:
        program = "tools.conformance.lower_models"
        command = [sys.executable, "-W", "ignore", "-m", program, str(corpus.directory), *missing]
        subprocess.run(command, check=True, cwd=ROOT)
    sources = {source.name: source for source in corpus.sources()}
    return {model: sources[model.name].delegates[0] for model in models}

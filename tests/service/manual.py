"""The manual's own blocks of code, for tests to run."""

import re

from tests.serving import ROOT


def block(containing):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/lab.md").read_text(), re.DOTALL)
    (found,) = [text for text in blocks if containing in text]
    return found

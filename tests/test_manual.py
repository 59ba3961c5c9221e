"""The manual's links, and its lists of names against the code."""

import re
from operator import attrgetter

import pytest

import oprig
from oprig import cli, settings
from oprig.job.limits import Limits
from tests.serving import ROOT

DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each link within the project, as its file and its anchor."""
    found = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def rows(name, section=None):
    """The cells of each row in a page's tables, by the names that its first cell has as code."""
    text = prose(ROOT / "docs" / name)
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    table = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("| `")]
    return {name: row for row in table for name in re.findall(r"`([\w.]+)[^`]*`", row[0])}


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("name"))
def test_every_link_leads_somewhere(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path.name, to) for path, to in links(page) if to and to not in anchors(path)] == []


def test_the_readme_lists_every_page():
    assert set(DOCS) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_tool_that_the_manual_names_exists():
    named = {tool for page in PAGES for tool in re.findall(r"-m (tools[\w.]+)", page.read_text())}
    paths = [ROOT / tool.replace(".", "/") for tool in named]
    assert paths
    assert [p for p in paths if not (p.with_suffix(".py").exists() or p.is_dir())] == []


def test_the_api_page_has_every_public_name_and_no_other():
    methods = {name for name in vars(oprig.Client) if not name.startswith("_")}
    assert set(rows("api.md", "Clients")) == methods | {"Client", "AsyncClient"}
    listed = {name.partition(".")[0] for name in rows("api.md")}
    assert listed == {*oprig.__all__, *methods, "__version__"}


def test_only_a_failed_check_is_no_oprig_error():
    raised = {name: getattr(oprig, name) for name in rows("api.md", "Exceptions")}
    others = [name for name, kind in raised.items() if not issubclass(kind, oprig.OprigError)]
    assert others == ["CheckFailed"]


def variables_of(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, *["list"] * (command in ("token", "toolchain")), "--help"])
    return set(re.findall(r"\((OPRIG_\w+)", capsys.readouterr().out))


def test_the_table_of_settings_agrees_with_the_code(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    table = {name: row for name, row in rows("settings.md").items() if name.startswith("OPRIG_")}
    for command in cli.SUMMARIES:
        listed = {name for name, row in table.items() if f"`{command}`" in row[1]}
        assert listed == variables_of(command, capsys), command
    assert set(table) == {one.variable for one in (*settings.ALL, *settings.limits_of(Limits))}


def test_the_table_of_settings_has_the_limits_defaults():
    table = rows("settings.md")
    for name, default in Limits():
        shown = table[f"OPRIG_{name.upper()}"][2].strip()
        assert shown in (f"{default:,}", f"{default / 2**20:g} MiB"), name

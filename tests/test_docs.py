"""The docs agree with the code: finding ids, command-line flags, links and paths."""

import argparse
import ast
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from lora_env import finding_ids
from lora_env.cli.parser import build_parser
from lora_env.matrix.load import load_matrix
from lora_env.matrix.signatures import load_signatures

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src" / "lora_env"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FLAGS_OF_OTHER_PROGRAMS = {
    "containers.md": {"--build-arg", "--no-cache-dir"},
    "your-files.md": {"--force-reinstall", "--isolated", "--no-config", "-m"},
    "explain.md": {"-m"},
    "lists.md": {  # pip's, in a requirement list
        *("--hash", "--no-binary", "--only-binary", "--no-index", "--extra-index-url", "--find-links", "-e"),
        *("--no-deps", "--no-build-isolation", "-I", "--force-reinstall", "--no-cache-dir", "--trusted-host"),
    },
    "performance.md": {"--rounds", "--rows", "--index-copy", "--generate-hashes"},  # the benchmark's and uv's
    "development.md": {
        "--code-page",
        "--slow",
        "--strict",
        "--uv",
        "-k",
        "-m",
    },  # pytest's, mypy's and our scripts'
    "README.md": {"--slow"},
}


def text_of(page: Path) -> str:
    return page.read_text("utf-8")


def documented_findings() -> dict[str, str]:
    """Return the meaning of each id in the table of docs/findings.md."""
    rows = re.findall(r"^\| `([a-z-]+)` \| (.+) \|$", text_of(ROOT / "docs" / "findings.md"), re.MULTILINE)
    assert len(rows) == len(dict(rows)), "an id is in the table twice"
    return dict(rows)


def ids_in_shipped_data() -> set[str]:
    """Return every finding id that a shipped rule, catalog entry or log signature can report."""
    matrix = load_matrix()
    return {
        *(rule.finding for rules in matrix.rules.values() for rule in rules),
        *(package.fault for package in matrix.catalog.packages.values()),
        *(signature.finding for signature in load_signatures(matrix.folders)),
    }


def test_the_table_of_findings_gives_each_registered_id_its_registered_meaning():
    documented = documented_findings()
    assert {id: documented.get(id) for id in finding_ids.MEANINGS} == finding_ids.MEANINGS


def test_the_other_ids_in_the_table_are_exactly_those_that_the_shipped_data_brings():
    registered = set(finding_ids.MEANINGS)
    assert set(documented_findings()) - registered == ids_in_shipped_data() - registered


def test_every_registered_id_is_used_by_the_code():
    used = set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(text_of(path))):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "finding_ids":
                used.add(node.attr)
            elif isinstance(node, ast.ImportFrom) and node.module == "lora_env.finding_ids":
                used.update(alias.name for alias in node.names)
    values = [getattr(finding_ids, name) for name in used - {"MEANINGS"}]
    used_ids = {value for value in values if isinstance(value, str)}
    used_ids.update(id for value in values if isinstance(value, dict) for id in value.values())
    assert used_ids == set(finding_ids.MEANINGS)


@each_page
def test_sample_output_shows_only_documented_ids(page):
    assert set(re.findall(r"(?:error|warning|note)\[([a-z-]+)\]", text_of(page))) <= set(
        documented_findings()
    )


def commands(parser: argparse.ArgumentParser, name: str = "lora-env") -> Iterator[tuple[str, set[str]]]:
    """Yield each command, such as `lora-env matrix add`, with its flags."""
    yield name, {flag for action in parser._actions for flag in action.option_strings}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from commands(subparser, f"{name} {word}")


FLAGS_BY_COMMAND = dict(commands(build_parser()[0]))
ALL_FLAGS = set().union(*FLAGS_BY_COMMAND.values())


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w#.>*-])(--[a-z][a-z-]*|-[A-Za-z])(?![\w-])", text))


def test_every_flag_of_every_command_is_in_the_docs():
    assert ALL_FLAGS - flags_in("\n".join(map(text_of, PAGES))) == set()


@each_page
def test_every_flag_that_a_page_names_exists(page):
    assert flags_in(text_of(page)) - ALL_FLAGS - FLAGS_OF_OTHER_PROGRAMS.get(page.name, set()) == set()


@each_page
def test_a_sample_command_has_only_flags_of_that_command(page):
    for sample in re.findall(r"(?:^ {4}(?:\$ )?|`)(lora-env [^`#\n]*)", text_of(page), re.MULTILINE):
        command = max((name for name in FLAGS_BY_COMMAND if f"{sample} ".startswith(f"{name} ")), key=len)
        own_words = sample.partition(" -- ")[0]  # What follows `--` is another program's.
        assert flags_in(own_words) <= FLAGS_BY_COMMAND[command], sample


def anchors_of(page: Path) -> set[str]:
    """Return the anchors that GitHub gives to the page's headings."""
    prose = re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', text_of(page)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            linked = page.parent / name if name else page
            assert linked.exists(), link
            assert not anchor or anchor in anchors_of(linked), link


def test_the_readme_links_to_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


@each_page
def test_the_paths_that_a_page_names_exist(page):
    """Paths start at the top of the repository, or on the architecture page also at the package."""
    text = text_of(page)
    for path in re.findall(r"(?<![\w/.-])(?:src|tests|scripts|matrices|examples|docs|\.ci)/[\w./-]*", text):
        assert (ROOT / path.rstrip(".")).exists(), path
    if page.name == "architecture.md":
        for path in re.findall(r"`([\w/]+(?:\.py|/))`", text):
            assert (ROOT / path).exists() or (SOURCE / path).exists(), path

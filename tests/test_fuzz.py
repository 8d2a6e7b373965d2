"""Seeded fuzzing: whatever a parser is given, it answers or refuses in words.

Requirement lists, logs and GPU names have theirs beside their other tests. `FUZZ_EXAMPLES` sets how many.
"""

import json
import os

import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from lora_env.environment.package_lists import facts_in, read_paste
from lora_env.errors import UsageError
from lora_env.index.listing import Listing, PageBuffer, grouped
from lora_env.input_options import InputOptions
from lora_env.lockfile.format import dumps, loads
from lora_env.matrix.judge import Judge
from lora_env.project.choices import gather
from lora_env.project.settings import load_settings
from lora_env.resolve.staleness import refresh_command
from lora_env.tables import Table
from lora_env.target import Target, TargetSpec
from lora_env.values import replace
from support.driver import CHECKOUT
from support.samples import PYPROJECT

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")))
ODD = [
    "",
    " ",
    "\0",
    "\n",
    "-x",
    "..",
    "/",
    "1",
    "1.0+cpu",
    "3.11",
    "git",
    "path",
    "url:",
    "http://[",
    "${X}",
    "٣",
    "a[",
    "9" * 5000,
]
VALUES = st.recursive(
    st.sampled_from([*ODD, 0, -1, 1, 1.5, True]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "url", "git"]), inner)
    ),
    max_leaves=3,
)
LOCK = Table.read(CHECKOUT / "lockfiles" / "windows-x86_64-zluda-cu118-py3.12.toml").data
LOCK = {**LOCK, "package": [row for row in LOCK["package"] if row["name"].startswith("torch")]}


def mutated(draw, data):
    """A copy in which one value, at any depth, is gone or is something else."""
    data = json.loads(json.dumps(data))
    holder = data
    while True:
        key = draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (holder[key] and isinstance(holder[key], dict | list) and draw(st.integers(0, 4))):
            break
        holder = holder[key]
    if draw(st.integers(0, 4)):
        holder[key] = draw(VALUES)
    else:
        del holder[key]
    return data


@fuzz
@given(st.data())
def test_lockfiles(matrix, data):
    try:
        lock = loads(tomlkit.dumps(mutated(data.draw, LOCK)), "it")
    except UsageError as error:
        assert error.findings[0].fix
        return
    assert loads(dumps(lock), "it") == replace(lock, edited=False)
    assert refresh_command(lock, CHECKOUT / "it", CHECKOUT, matrix).startswith("lora-env lock")
    assert all(f.message for f in Judge(matrix, lock.target).findings(lock.builds, whole=True))


@fuzz
@given(st.data())
def test_pyproject(tmp_path_factory, data):
    root = tmp_path_factory.getbasetemp() / "fuzzed"
    (root / "sub").mkdir(parents=True, exist_ok=True)
    (root / "sub" / "setup.py").touch()
    (root / "pyproject.toml").write_text(
        tomlkit.dumps(mutated(data.draw, Table.parse(PYPROJECT, "").data)), "utf-8"
    )
    try:
        assert gather(
            root, InputOptions(extras=("all", "cu124"), groups=("dev",)), load_settings(root)
        ).digest
    except UsageError as error:
        assert error.findings[0].fix


WORDS = [
    "torch",
    "xformers",
    "pytorch",
    "==",
    "=",
    " ",
    "\n",
    "2.5.1",
    "+cu",
    "124",
    "+",
    ".",
    ";",
    "py3.10_cuda11.8_0",
]
WORDS += [
    "OS: ",
    "Python version: 3.",
    "Nvidia driver version: ",
    "GPU 0: ",
    "CUDA used to build PyTorch: ",
    *ODD,
]


@fuzz
@given(st.lists(st.sampled_from(WORDS), max_size=20).map("".join))
def test_pasted_lists(matrix, text):
    facts = facts_in(text, matrix).with_defaults(TargetSpec(os="linux", arch="x86_64", python="3.11"))
    judge = Judge(matrix, Target(os="linux", arch="x86_64", python="3.11", backend="cuda"))
    assert all(finding.message for finding in judge.findings(read_paste(text, facts, matrix).versions))


PAGE = {
    "meta": {"api-version": "1.1"},
    "files": [
        {
            "filename": "a-1-py3-none-any.whl",
            "url": "/a",
            "hashes": {"sha256": "0" * 64},
            "size": 1,
            "yanked": False,
        }
    ],
}


@fuzz
@given(st.data())
def test_index_pages(data):
    tags = ['<a href="', "<base href='", '">', "a-1.tar.gz", "#sha256=", "<![", "<!--", *ODD]
    pages = {
        "json": json.dumps(mutated(data.draw, PAGE)),
        "html": "".join(data.draw(st.lists(st.sampled_from(tags), max_size=8))),
    }
    for kind, text in pages.items():
        try:
            page, parts = grouped(text.encode(), kind, "https://index.example/a/", "a")
        except ValueError:
            continue
        for release in Listing(page, PageBuffer().put(parts)).releases("a", "pypi"):
            assert all(file.url.startswith("http") for file in (*release.wheels, *release.sdists))


@fuzz
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["1", "1.0", "1.0.1", "1.10", "1.2", "0", "1!0"]),
            st.sampled_from(["", "", "rc1", ".post1", ".dev1", "+cpu", "a1.post1"]),
        ).map("".join)
    )
)
def test_a_pages_releases_are_in_the_order_of_their_versions(versions):
    names = [name for version in versions for name in (f"a-{version}-py3-none-any.whl", f"a-{version}.zip")]
    body = json.dumps({"files": [{"filename": name, "url": f"/{name}"} for name in names]}).encode()
    page, parts = grouped(body, "json", "https://index.example/a/", "a")
    releases = Listing(page, PageBuffer().put(parts)).releases("a", "pypi")
    assert [release.version for release in releases] == sorted(set(map(Version, versions)), reverse=True)
    assert sorted(file.name for one in releases for file in (*one.wheels, *one.sdists)) == sorted(names)

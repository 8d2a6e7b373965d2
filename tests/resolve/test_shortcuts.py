"""Each quick way gives what the library that it goes around would give."""

import random
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import ResolutionImpossible

from lora_env.distributions.metadata import repair_specifiers
from lora_env.platforms import holds_on, newer_glibc_ranks, tag_ranks
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers
from lora_env.resolve.solver import descent
from lora_env.resolve.solver.backjumping import missed_solution, prove_unsatisfiable
from lora_env.resolve.solver.candidates import Candidate
from lora_env.resolve.solver.provider import Provider, SolverRequirement, needs_of
from lora_env.resolve.solver.requires_dist import Dependency, dependency_in
from lora_env.resolve.solver.resolvelib_patch import PatchedResolution
from lora_env.target import PLATFORMS


class Graph(Provider):
    """The real provider over random packages, with extras, mere bounds and cycles."""

    def __init__(self, seed):
        super().__init__(SimpleNamespace(judge=SimpleNamespace(target=None), asked={}), None, {})
        self._random = random.Random(seed)
        self._names = [f"p{number}" for number in range(self._random.randint(2, 14))]
        self.roots = [need for _ in range(3) for need in self._some() if not need.optional]
        self._needs_of = {
            (name, version, extra): [need for _ in range(self._random.randint(0, 2)) for need in self._some()]
            for name in self._names
            for version in range(1, 5)
            for extra in ("", "more")
        }

    def _some(self):
        pick = self._random.choice
        name, bound = pick(self._names), pick(["", "", "", ">=", "<=", "!=", "=="])
        specifier = SpecifierSet(bound and f"{bound}{pick('1234')}")
        if self._random.random() < 0.15:
            return [SolverRequirement(name=name, specifier=specifier, optional=True)]
        return needs_of(name, specifier, pick([(), (), (), ("more",)]))

    def _find(self, name, specifier, any_age):
        return [Candidate(name=name, version=v) for v in map(Version, "4321") if v in specifier]

    def get_dependencies(self, candidate):
        name, version, extra = candidate.name, candidate.version, candidate.extra
        if version is None:
            return []
        itself = [SolverRequirement(name=name, specifier=SpecifierSet(f"=={version}"))] if extra else []
        return [*itself, *self._needs_of[name, version.major, extra]]


def assert_meets(graph, pins):
    needs, seen = list(graph.roots), set()
    for need in needs:
        pin = pins.get(name := graph.identify(need)) or Candidate(name=need.name, version=None)
        assert graph.is_satisfied_by(need, pin)
        if not need.optional and name not in seen:
            seen.add(name)
            needs += graph.get_dependencies(pin)


@pytest.mark.parametrize("history", [300_000, 30])
def test_the_descent_pins_what_resolvelibs_own_loop_would(monkeypatch, history):
    monkeypatch.setattr(descent, "_HISTORY", history)
    stepped_back, answered = [], 0

    class Counting(PatchedResolution):
        def _backjump(self, causes):
            stepped_back.append(seed)
            return super()._backjump(causes)

    for seed in (*range(1500), 3741, 27149):  # In the last two an unpinned package comes to fit again.
        graph = Graph(seed)
        if (pins := descent.Descent(graph).pins(graph.roots, 30)) is not None:
            answered += 1
            assert pins == Counting(graph).resolve(graph.roots, 10_000).mapping
            assert_meets(graph, pins)
    assert answered > 1000
    assert len(set(stepped_back)) > 20


def test_the_second_opinion_finds_what_resolvelib_finds_and_more():
    rescued = []
    for seed in (*range(1500), 2070, 33938, 80947, 112494, 143502):
        graph = Graph(seed)
        if (pins := missed_solution(graph, graph.roots)) is not None:
            assert_meets(graph, pins)
        try:
            PatchedResolution(graph).resolve(graph.roots, 10_000)
        except ResolutionImpossible:
            rescued += [seed] if pins else []
        else:
            assert pins is not None
    assert rescued == [2070, 33938, 80947, 112494, 143502]


def test_a_quick_no_is_true_and_covers_most_cases():
    graphs = [Graph(seed) for seed in range(3000)]
    impossible = {graph for graph in graphs if missed_solution(graph, graph.roots) is None}
    disproved = {graph for graph in graphs if prove_unsatisfiable(graph, graph.roots)}
    assert disproved <= impossible
    assert len(disproved) > 0.8 * len(impossible) > 100


NAMES = ["a", "A_b.c", "a-", "a[x]", "a [x, Y_z]", "a @ https://example.invalid/a;b.whl ", ""]
BOUNDS = [
    "",
    ">=1",
    " >= 1.0, <2",
    "==1.*",
    ">=3.6.*",
    "~=1",
    "=1",
    "!1",
    "==1.",
    ">1,",
    "<2 ",
    "(>=1)",
    "==1rc1",
]
MARKERS = [
    *("", ";", '; extra == "x"', ";extra=='Y_z'", "; 'x' == extra", '; extra != "x"', "; os_name == 'nt'"),
    *('; extra == "x" or os_name == "posix"', '; python_version < "3.12" and extra == "x"'),
]


@settings(max_examples=1500)
@given(*map(st.sampled_from, (NAMES, BOUNDS, MARKERS, ["", "x", "y-z"], PLATFORMS)))
def test_a_dependency_is_read_as_packaging_reads_it(name, bounds, marker, extra, platform):
    text = name + bounds + marker
    try:
        found = dependency_in(text, extra, platform, "3.11")
    except InvalidRequirement:
        with pytest.raises(InvalidRequirement):
            Requirement(repair_specifiers(text))
        return
    try:
        whole = Requirement(repair_specifiers(text))
    except InvalidRequirement:
        assert found is None  # A line that does not apply may be malformed.
        return
    with_it, without = (holds_on(whole.marker, platform, "3.11", one) for one in (extra, ""))
    extras = tuple(map(canonicalize_name, whole.extras))
    expected = Dependency(canonicalize_name(whole.name), whole.specifier, extras, whole.url)
    assert found == (expected if with_it and not (extra and without) else None)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_wheels_tags_are_ranked_as_packaging_reads_them(platform):
    ends = ["any", "win_amd64", "WIN_AMD64", "macosx_10_9_x86_64.macosx_11_0_arm64", "musllinux_1_2_x86_64"]
    ends += ["manylinux_2_17_x86_64.manylinux2014_x86_64", "manylinux_2_34_aarch64"]
    tags = [
        f"{start}-{end}" for start in ("py2.py3-none", "cp311-cp311", "cp38-abi3", "pp310-x") for end in ends
    ]
    for ranks in (tag_ranks(platform, "3.11"), newer_glibc_ranks(platform, "3.11")):
        expected = [
            min((ranks[str(t)] for t in parse_tag(tag) if str(t) in ranks), default=None) for tag in tags
        ]
        assert [ranks.of(f"a-1.0-{tag}.whl") for tag in tags] == expected
        assert ranks.of("a-1.0-py3-none-any.tar.gz") is ranks.of("any.whl") is None


def test_work_ahead_waits_until_it_is_started_and_then_runs_side_by_side():
    workers, together = Workers(3), threading.Barrier(4)
    threads = threading.active_count()
    for _ in range(3):
        workers.submit(lambda: together.wait(60))
    assert threading.active_count() <= threads
    workers.start()
    together.wait(60)
    workers.close()


def test_an_answer_or_a_failure_is_worked_out_once():
    once, runs = Once(), []

    def failing():
        runs.append("failing")
        raise ValueError("no")

    for _ in range(2):
        assert once("a", lambda: runs.append("a") or 1) == 1
        with pytest.raises(ValueError, match="no"):
            once("b", failing)
    assert runs == ["a", "failing"]

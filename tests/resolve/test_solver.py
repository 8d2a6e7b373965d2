"""The searches over small dependency graphs, checked against trying every combination of versions."""

import random
import re
from types import SimpleNamespace

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import BaseReporter, ResolutionImpossible

from lora_env.resolve.solver import resolvelib_patch, solve
from lora_env.resolve.solver.backjumping import find_missed_solution, prove_unsatisfiable
from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement, requirements_for
from lora_env.resolve.solver.resolvelib_patch import HistoryLost, PatchedResolution

VERSIONS = [Version(number) for number in "4321"]


def parse(text):
    """Return the requirements in a text such as `a>=2 b[more] ?c<=3`, where `?` marks a mere bound."""
    requirements = []
    for optional, name, extra, bound in re.findall(r"(\??)(\w+)(?:\[(\w+)\])?(\S*)", text):
        if optional:
            requirements.append(SolverRequirement(name=name, specifier=SpecifierSet(bound), optional=True))
        else:
            requirements += requirements_for(name, SpecifierSet(bound), [extra] if extra else [])
    return requirements


class Graph(Provider):
    """The real provider over invented packages, each of which has the versions 1 to 4.

    `data` gives the requirements of the `roots`, and of releases such as `a 4` and `a[more] 4`.
    """

    def __init__(self, data):
        super().__init__(SimpleNamespace(judge=SimpleNamespace(target=None), asked={}), None, {})
        self.data = data
        self.roots = parse(data["roots"])
        self._parsed = {}

    def _find(self, name, specifier, any_age):
        return [Candidate(name=name, version=version) for version in VERSIONS if version in specifier]

    def get_dependencies(self, candidate):
        if candidate not in self._parsed:
            itself = f"{candidate.name}=={candidate.version}" if candidate.extra and candidate.version else ""
            declared = self.data.get(f"{self.identify(candidate)} {candidate.version}", "")
            self._parsed[candidate] = parse(f"{itself} {declared}")
        return self._parsed[candidate]


def random_graph(seed):
    """Return a graph with extras, mere bounds and cycles."""
    rng = random.Random(seed)
    names = [f"p{number}" for number in range(rng.randint(2, 10))]

    def line(bound_chance=0.15):
        name, operator = rng.choice(names), rng.choice(["", "", ">=", "<=", "!=", "==", "=="])
        bound = operator and operator + rng.choice("1234")
        if rng.random() < bound_chance:
            return f"?{name}{bound}"
        return name + rng.choice(["", "", "", "[more]"]) + bound

    data = {
        f"{name}{extra} {version}": " ".join(line() for _ in range(rng.randint(0, 2)))
        for name in names
        for extra in ("", "[more]")
        for version in "1234"
    }
    return Graph({"roots": " ".join(line(0) for _ in range(3)), **data})


def has_solution(graph, requirements=None, pins=None):
    """Try every version of every package that is reached, in no clever order and learning nothing."""
    requirements, pins = graph.roots if requirements is None else requirements, pins or {}
    if any(pins[name] not in one.specifier for one in requirements if (name := graph.identify(one)) in pins):
        return False
    unmet = next((one for one in requirements if not one.optional and graph.identify(one) not in pins), None)
    return unmet is None or any(
        has_solution(
            graph,
            [
                *requirements,
                *graph.get_dependencies(Candidate(name=unmet.name, version=v, extra=unmet.extra)),
            ],
            {**pins, graph.identify(unmet): v},
        )
        for v in VERSIONS
    )


def assert_meets(graph, pins):
    """Assert that the pins meet the roots, and every requirement of the packages that those bring."""
    requirements, seen = list(graph.roots), set()
    for requirement in requirements:
        name = graph.identify(requirement)
        pin = pins.get(name) or Candidate(name=requirement.name, version=None)
        assert graph.is_satisfied_by(requirement, pin), graph.data
        if not requirement.optional and name not in seen:
            seen.add(name)
            requirements += graph.get_dependencies(pin)


def resolvelib_pins(graph, **options):
    try:
        return PatchedResolution(graph, BaseReporter(), **options).resolve(graph.roots, 10_000).mapping
    except ResolutionImpossible:
        return None


@pytest.fixture(autouse=True)
def no_explanations(monkeypatch):
    """These graphs have no index to word a refusal from."""
    monkeypatch.setattr(solve, "explain", lambda provider, causes: None)


@pytest.fixture(scope="module")
def graphs():
    """Random graphs, each with whether it has a solution."""
    graphs = {graph: has_solution(graph) for graph in map(random_graph, range(1500))}
    assert 100 < sum(graphs.values()) < len(graphs) - 100
    return graphs


@pytest.mark.slow
def test_resolvelibs_pins_meet_every_requirement(graphs):
    answers = {graph: pins for graph in graphs if (pins := resolvelib_pins(graph)) is not None}
    for graph, pins in answers.items():
        assert_meets(graph, pins)
    assert len(answers) > 0.99 * sum(graphs.values())


def test_the_second_search_finds_a_solution_exactly_when_one_exists(graphs):
    for graph, is_solvable in graphs.items():
        pins = find_missed_solution(graph, graph.roots)
        assert (pins is not None) == is_solvable, graph.data
        if pins:
            assert_meets(graph, pins)


def test_a_proof_is_true_and_is_found_for_most_unsolvable_graphs(graphs):
    unsolvable = {graph for graph, is_solvable in graphs.items() if not is_solvable}
    disproved = {graph for graph in graphs if prove_unsatisfiable(graph, graph.roots)}
    assert disproved <= unsolvable
    assert len(disproved) > 0.8 * len(unsolvable)


def test_bounding_the_history_changes_no_answer(graphs, monkeypatch):
    def pins_of(graph):
        return solve._find_pins(fresh := Graph(graph.data), fresh.roots)

    answers = {graph: pins_of(graph) for graph in list(graphs)[:500]}
    monkeypatch.setattr(resolvelib_patch, "_LARGEST_HISTORY", 10)
    restarts = 0
    for graph, expected in answers.items():
        assert (expected is not None) == graphs[graph]
        if expected and resolvelib_pins(graph):
            assert_meets(graph, expected)
            assert pins_of(graph) == expected
            try:
                resolvelib_pins(graph, bounds_history=True)
            except HistoryLost:
                restarts += 1
    assert restarts > 5


# In each of these, a package whose pin stopped fitting comes to fit again later.
REPINNED = [
    {"roots": "p6>=1", "p0 1": "p3>=3", "p0 4": "p3<=2", "p1 4": "p0[more]", "p3 2": "p0==1", "p6 4": "p1"},
    {"roots": "p3", "p0 2": "p1[more]==1 p3<=2", "p1[more] 1": "p0!=2", "p3 4": "p0==2"},
]

# Each of these has a solution that resolvelib 1.2.1 does not find.
LOST_BY_RESOLVELIB = [
    {"roots": "p5<=1", "p3 3": "p4==1", "p3 4": "p5>=2", "p4 1": "p3==4", "p5 1": "p3"},
    {
        "roots": "p0>=4 p3[more]",
        "p1 2": "p3==4",
        "p1 3": "p3[more]==4",
        "p1 4": "p0==2",
        "p2 3": "p1>=2",
        "p3 3": "p2==3",
        "p3 4": "?p3!=4",
    },
    {"roots": "p6 p8[more]!=3", "p4 1": "p6[more]==2", "p6 2": "?p8==3", "p8 4": "p4[more]==1"},
    {
        "roots": "p3<=2 p0>=3",
        "p0 4": "p1[more]==1",
        "p1 1": "p2[more]==3",
        "p2 3": "p0[more]==1",
        "p3 2": "p0>=4",
    },
    {
        "roots": "p2[more]!=4 p0==1",
        "p2 1": "p1<=2",
        "p2 2": "p2[more]>=3",
        "p2 3": "p1[more]==4",
        "p2[more] 3": "?p2!=3",
    },
]


@pytest.mark.parametrize("data", REPINNED)
def test_a_pin_that_fits_again_keeps_its_dependencies(data):
    graph = Graph(data)
    assert_meets(graph, resolvelib_pins(graph))


@pytest.mark.parametrize("data", LOST_BY_RESOLVELIB)
def test_a_solution_that_resolvelib_misses_is_found(data):
    graph = Graph(data)
    assert has_solution(graph)
    assert_meets(graph, find_missed_solution(graph, graph.roots))
    assert_meets(graph, solve._find_pins(graph, graph.roots))

"""Checks of the rules: a rule that can never apply, and two that overlap or cannot both be met."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from lora_env.curate.lint import single_values
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import Entry, ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_MALFORMED, MATRIX_OVERLAP
from lora_env.matrix.rules import Rule
from lora_env.resolve.root_requirements import disjoint


def check_rules(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each rule in force, and of each pair of rules about the same package."""
    yield from matrix.duplicates("rules", "id", lambda rule: rule.id)
    by_package: dict[str, list[Entry]] = {}
    for row in matrix.in_force("rules", lambda rule: rule.id):
        yield from check_rule(matrix, row.place, row.value)
        by_package.setdefault(row.value.when.name, []).append(row)
    for rows in by_package.values():
        for first, second in itertools.combinations(rows, 2):
            if _can_both_hold(first.value, second.value):
                yield from _check_pair(first, second.place, second.value)


def check_rule(matrix: ReviewedMatrix, place: Place, rule: Rule) -> Iterator[Fault]:
    """Yield the faults of one rule, wherever it is written."""
    yield from _check_alone(place, rule)
    yield from _check_against_tables(matrix, place, rule)


def _check_alone(place: Place, rule: Rule) -> Iterator[Fault]:
    """Yield the faults that a rule has by itself."""
    yield from single_values.check_finding_id(place, "finding", rule.finding)
    for key, group in (("when", (rule.when,)), ("needs", rule.needs), ("adds", rule.adds)):
        for requirement in group:
            if single_values.admits_nothing(requirement.specifier):
                yield place.fault(
                    MATRIX_CONTRADICTION,
                    key,
                    f"holds {requirement}, which no version can satisfy",
                    "Correct its bounds.",
                )
            if requirement.marker or requirement.url:
                fix = "Give a name and versions; `os` and `backends` say where a rule holds."
                yield place.fault(
                    MATRIX_MALFORMED, key, f"holds {requirement}, whose marker or URL is ignored", fix
                )
            if key != "when" and requirement.name == rule.when.name:
                fix = "Use `broken = true` to rule out versions of the package itself."
                yield place.fault(
                    MATRIX_CONTRADICTION, key, f"names {requirement.name}, which the rule is about", fix
                )
            if key == "needs" and not requirement.specifier:
                fix = "Give a bound, or use `adds` for a missing dependency."
                yield place.fault(
                    MATRIX_MALFORMED, key, f"holds {requirement}, which sets no bound on the version", fix
                )
    for key, bound in (("torch", rule.torch), ("cuda", rule.cuda)):
        if bound and single_values.admits_nothing(bound):
            yield place.fault(
                MATRIX_CONTRADICTION, key, f"is {bound}, which no version can satisfy", "Correct its bounds."
            )
    if not rule.reason.strip():
        yield place.fault(
            MATRIX_MALFORMED, "reason", "is empty", f'Complete the sentence "{rule.when.name} ...".'
        )
    if (rule.broken or rule.calls) and not rule.fix.strip():
        yield place.fault(MATRIX_MALFORMED, "fix", "is missing", "Say what a user who is refused should do.")


def _check_against_tables(matrix: ReviewedMatrix, place: Place, rule: Rule) -> Iterator[Fault]:
    """Yield a fault wherever a rule's conditions disagree with the catalog, the GPUs or `zluda.toml`."""
    backends = [matrix.catalog.backends[name] for name in rule.backends if name in matrix.catalog.backends]
    if rule.os and backends and not any(os in backend.os for backend in backends for os in rule.os):
        problem = f"has no OS that {' or '.join(rule.backends)} runs on, so the rule never holds"
        yield place.fault(MATRIX_CONTRADICTION, "os", problem, "Correct `os` or `backends`.")
    for name in rule.architectures if "gpus" not in matrix.damaged else ():
        if not ((gpu := matrix.gpus.match(name)) and gpu.arch == name):
            fix = f"Write {gpu.arch}." if gpu else "Use one that `lora-env matrix gpus` shows."
            yield place.fault(
                MATRIX_MALFORMED, "architectures", f"holds {name}, which is not a GPU architecture", fix
            )
    for call in rule.calls if "zluda" not in matrix.damaged and matrix.files["zluda"] else ():
        if call not in matrix.zluda.calls:
            fix = "Add the first release that has it to `calls` in zluda.toml."
            yield place.fault(
                MATRIX_CONTRADICTION, "calls", f"holds {call}, which no ZLUDA is known to lack", fix
            )


def _can_both_hold(rule: Rule, other: Rule) -> bool:
    """Return whether some version and target meet the conditions of both rules."""
    lists = ((rule.os, other.os), (rule.backends, other.backends), (rule.architectures, other.architectures))
    bounds = ((rule.when.specifier, other.when.specifier), (rule.torch, other.torch), (rule.cuda, other.cuda))
    return not any(a and b and set(a).isdisjoint(b) for a, b in lists) and not any(
        disjoint(a or SpecifierSet(), b or SpecifierSet()) for a, b in bounds
    )


def _check_pair(first: Entry, place: Place, rule: Rule) -> Iterator[Fault]:
    """Yield a fault if a rule contradicts or repeats the earlier rule `first`."""
    other: Rule = first.value
    other_name = f"{other.id} ({first.place})"
    for key, own, theirs in (("needs", rule.needs, other.needs), ("adds", rule.adds, other.adds)):
        for requirement, other_requirement in itertools.product(own, (*other.needs, *other.adds)):
            if requirement.name == other_requirement.name and disjoint(
                requirement.specifier, other_requirement.specifier
            ):
                problem = (
                    f"holds {requirement}, and {other_name} asks for {other_requirement} "
                    "for the same releases"
                )
                fix = "Narrow one rule's conditions; if no version works, say `broken = true`."
                yield place.fault(MATRIX_CONTRADICTION, key, problem, fix)
        if own and set(own) == set(theirs) and rule.reason == other.reason:
            problem = f"repeats {other_name} for some of the same releases"
            yield place.fault(MATRIX_OVERLAP, key, problem, "Merge the two, or narrow one's conditions.")
    if rule.broken and other.broken and rule.reason == other.reason:
        problem = f"covers releases that {other_name} refuses for the same reason"
        yield place.fault(MATRIX_OVERLAP, "when", problem, "Merge the two, or narrow one's conditions.")

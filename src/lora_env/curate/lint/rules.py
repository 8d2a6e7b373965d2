"""Faults in rules: one that can never hold, and two that overlap or cannot both be met."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from lora_env.curate.lint import shapes
from lora_env.curate.lint.faults import CONTRADICTION, MALFORMED, OVERLAP, Fault, Place
from lora_env.curate.lint.reading import Entry, Reading
from lora_env.matrix.rules import Rule
from lora_env.resolve.root_requirements import disjoint


def check_rules(reading: Reading) -> Iterator[Fault]:
    yield from reading.duplicates("rules", "id", lambda rule: rule.id)
    by_package: dict[str, list[Entry]] = {}
    for row in reading.in_force("rules", lambda rule: rule.id):
        yield from _alone(row.place, row.value)
        yield from _against_tables(reading, row.place, row.value)
        by_package.setdefault(row.value.when.name, []).append(row)
    for rows in by_package.values():
        for first, second in itertools.combinations(rows, 2):
            if _can_both_hold(first.value, second.value):
                yield from _together(first, second.place, second.value)


def _alone(place: Place, rule: Rule) -> Iterator[Fault]:
    yield from shapes.finding_id(place, "finding", rule.finding)
    for key, group in (("when", (rule.when,)), ("needs", rule.needs), ("adds", rule.adds)):
        for each in group:
            if shapes.admits_nothing(each.specifier):
                yield place.fault(CONTRADICTION, key, f"holds {each}, which admits nothing", "Correct it.")
            if each.marker or each.url:
                fix = "Give a name and versions; `os` and `backends` say where a rule holds."
                yield place.fault(MALFORMED, key, f"holds {each}, whose marker or URL is ignored", fix)
            if key != "when" and each.name == rule.when.name:
                fix = "Use `broken = true` to rule out versions of the package itself."
                yield place.fault(CONTRADICTION, key, f"names {each.name}, which the rule is about", fix)
            if key == "needs" and not each.specifier:
                fix = "Give a bound, or use `adds` for a missing dependency."
                yield place.fault(MALFORMED, key, f"holds {each}, which bounds nothing", fix)
    for key, bound in (("torch", rule.torch), ("cuda", rule.cuda)):
        if bound and shapes.admits_nothing(bound):
            yield place.fault(CONTRADICTION, key, f"is {bound}, which admits nothing", "Correct it.")
    if not rule.reason.strip():
        yield place.fault(MALFORMED, "reason", "is empty", f'Complete the sentence "{rule.when.name} ...".')
    if (rule.broken or rule.calls) and not rule.fix.strip():
        yield place.fault(MALFORMED, "fix", "is missing", "Say what a user who is refused should do.")


def _against_tables(reading: Reading, place: Place, rule: Rule) -> Iterator[Fault]:
    backends = [reading.catalog.backends[name] for name in rule.backends if name in reading.catalog.backends]
    if rule.os and backends and not any(os in backend.os for backend in backends for os in rule.os):
        problem = f"has no OS that {' or '.join(rule.backends)} runs on, so the rule never holds"
        yield place.fault(CONTRADICTION, "os", problem, "Correct `os` or `backends`.")
    for name in rule.architectures if "gpus" not in reading.damaged else ():
        if not ((gpu := reading.gpus.match(name)) and gpu.arch == name):
            fix = f"Write {gpu.arch}." if gpu else "Use one that `lora-env matrix gpus` shows."
            yield place.fault(MALFORMED, "architectures", f"holds {name}, which is no architecture", fix)
    for call in rule.calls if "zluda" not in reading.damaged and reading.files["zluda"] else ():
        if call not in reading.zluda.calls:
            fix = "Add the first release that has it to `calls` in zluda.toml."
            yield place.fault(CONTRADICTION, "calls", f"holds {call}, which no ZLUDA is known to lack", fix)


def _can_both_hold(one: Rule, other: Rule) -> bool:
    lists = ((one.os, other.os), (one.backends, other.backends), (one.architectures, other.architectures))
    bounds = ((one.when.specifier, other.when.specifier), (one.torch, other.torch), (one.cuda, other.cuda))
    return not any(a and b and set(a).isdisjoint(b) for a, b in lists) and not any(
        disjoint(a or SpecifierSet(), b or SpecifierSet()) for a, b in bounds
    )


def _together(first: Entry, place: Place, rule: Rule) -> Iterator[Fault]:
    other: Rule = first.value
    there = f"{other.id} ({first.place})"
    for key, own, theirs in (("needs", rule.needs, other.needs), ("adds", rule.adds, other.adds)):
        for each, against in itertools.product(own, (*other.needs, *other.adds)):
            if each.name == against.name and disjoint(each.specifier, against.specifier):
                problem = f"holds {each}, and {there} asks for {against} of the same releases"
                fix = "Narrow one rule's conditions; if no version works, say `broken = true`."
                yield place.fault(CONTRADICTION, key, problem, fix)
        if own and set(own) == set(theirs) and rule.reason == other.reason:
            problem = f"says what {there} says, of some of the same releases"
            yield place.fault(OVERLAP, key, problem, "Merge the two, or narrow one's conditions.")
    if rule.broken and other.broken and rule.reason == other.reason:
        problem = f"covers releases that {there} refuses for the same reason"
        yield place.fault(OVERLAP, "when", problem, "Merge the two, or narrow one's conditions.")

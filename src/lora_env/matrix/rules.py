"""The rules in `rules/`: limits that packages' metadata leaves out, each with its reason and source."""

from __future__ import annotations

import re
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.finding_ids import FindingId
from lora_env.matrix.flavours import Flavour, is_foreign, specifier_of
from lora_env.matrix.stacks import EVIDENCE
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES, Target
from lora_env.values import Struct


class Rule(Struct, frozen=True, kw_only=True, eq=False):
    """A known problem of some versions of a package. A condition that is empty or None always holds."""

    id: str
    finding: FindingId
    when: Requirement
    """The package that the rule is about, and the versions of it."""
    os: tuple[str, ...]
    backends: tuple[str, ...]
    architectures: tuple[str, ...]
    torch: SpecifierSet | None
    cuda: SpecifierSet | None
    beside: str
    """A third package that must be installed for `needs` and `adds` to apply."""
    published: bool
    """Whether the rule is about the publisher's wheels only, and so spares somebody's own build."""
    needs: tuple[Requirement, ...]
    """Bounds on other packages, which apply only if those packages are installed."""
    adds: tuple[Requirement, ...]
    """Dependencies that the package has and does not declare."""
    partial: bool
    """Whether the package still imports and only a part of it fails, which makes the fault a warning."""
    calls: tuple[str, ...]
    """CUDA calls that the package makes and that some ZLUDA releases lack."""
    broken: bool
    """Whether the package, or with `partial` a part of it, cannot work where the rule applies."""
    unless: str
    """A package that supplies what is broken, so that the rule finds no fault beside it."""
    caution: bool
    """Whether the rule only warns, of something that plain training does not use. It never steers a lock."""
    reason: str
    """Completes a sentence that starts with the package's name and version."""
    fix: str
    evidence: str
    source: str

    def holds(self, version: Version, target: Target, torch: Version | None, flavour: Flavour | None) -> bool:
        """Return whether the rule applies to a version of its package, beside a torch of this flavour."""
        if (self.os and target.os not in self.os) or (self.backends and target.backend not in self.backends):
            return False
        if self.published and is_foreign(version):
            return False
        if self.architectures and not any(gpu.arch in self.architectures for gpu in target.gpus):
            return False
        if self.torch and not (torch and self.torch.contains(torch, prereleases=True)):
            return False
        if self.cuda and not (flavour and flavour.family == "cuda" and self.cuda.contains(flavour.runtime)):
            return False
        return self.when.specifier.contains(version, prereleases=True)


@cache
def requirement(text: str) -> Requirement:
    """Parse a requirement and normalise its name. The result is cached and shared, so never modify it."""
    parsed = Requirement(text)
    parsed.name = canonicalize_name(parsed.name)
    return parsed


def rule_rows(file: Table) -> list[Table]:
    return file.format(1).only("format", "rule").tables("rule")


def package_of(row: Table) -> str:
    """Return the name of the package that a rule's row is about, without the cost of reading the row."""
    return canonicalize_name(re.split(r"[^\w.-]", row.text("when").strip())[0])


def read_rules(file: Table) -> list[Rule]:
    return list(map(read_rule, rule_rows(file)))


def read_rule(row: Table) -> Rule:
    row.only(
        *("id", "finding", "when", "os", "backends", "architectures", "torch", "cuda", "beside", "published"),
        *("needs", "adds", "partial", "calls", "broken", "unless", "caution"),
        *("reason", "fix", "evidence", "source"),
    )
    for key, choices in (("os", OSES), ("backends", BACKENDS)):
        if not set(row.texts(key)) <= set(choices):
            row.fail(key, f"may hold only {', '.join(choices)}")
    if not any(row.data.get(key) for key in ("needs", "adds", "calls", "broken", "caution")):
        row.fail_missing("needs", "a rule has `needs`, `adds`, `calls`, `broken = true` or `caution = true`")
    if row.data.get("beside") and (row.data.get("calls") or row.data.get("broken")):
        row.fail("beside", "goes only with `needs` and `adds`")
    if row.data.get("partial") and row.data.get("calls"):
        row.fail("partial", "goes only with `needs`, `adds` and `broken`")
    if row.data.get("unless") and (row.data.get("partial") or not row.data.get("broken")):
        row.fail("unless", "goes only with `broken`, and not with `partial`")
    if row.data.get("caution") and row.data.get("broken"):
        row.fail("caution", "does not go with `broken`")
    return Rule(
        id=row.text("id"),
        finding=FindingId(row.text("finding")),
        when=row.parsed("when", requirement),
        os=row.texts("os"),
        backends=row.texts("backends"),
        architectures=row.texts("architectures"),
        torch=row.parsed("torch", specifier_of) if "torch" in row else None,
        cuda=row.parsed("cuda", specifier_of) if "cuda" in row else None,
        beside=canonicalize_name(row.text("beside", "")),
        published=row.flag("published"),
        needs=row.each("needs", requirement),
        adds=row.each("adds", requirement),
        partial=row.flag("partial"),
        calls=row.texts("calls"),
        broken=row.flag("broken"),
        unless=canonicalize_name(row.text("unless", "")),
        caution=row.flag("caution"),
        reason=row.text("reason"),
        fix=row.text("fix", ""),
        evidence=row.choice("evidence", EVIDENCE),
        source=row.text("source"),
    )

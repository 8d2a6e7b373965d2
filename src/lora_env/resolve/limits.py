"""Work out what keeps a locked package from being newer.

Each limit is a fact that can be pointed at: a line, a requirement, a cell, a rule or a hold. Nothing is
resolved, so a release that no limit rules out may still fail to lock.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.findings import Finding
from lora_env.lockfile.model import Lock
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.stacks import PYPI
from lora_env.project.lines import Line
from lora_env.resolve.root_requirements import RootRequirement, binds, merge
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct

Kind = Literal["pin", "requirement", "cell", "rule", "import", "release"]
_FAR_NEWER = Version("99999")


class Limit(Struct, frozen=True):
    """One fact that rules out newer releases of a package."""

    kind: Kind
    source: str
    """Where it stands: a file and line, a package, a stack or a rule's id."""
    text: str
    allows: SpecifierSet | None = None
    """The versions that it allows, if it can be put as a bound."""

    def rules_out(self, version: Version) -> bool:
        return self.allows is not None and not (
            self.allows.contains(version, True) or self.allows.contains(public(version), True)
        )

    def is_upper(self, newer: Sequence[Version] | None) -> bool:
        """Return whether it rules out one of the newer releases, or with None for those, could do so."""
        return any(map(self.rules_out, [_FAR_NEWER] if newer is None else newer))


class Limits:
    """The limits on one locked package that the lists, the lock and the matrix show without the network."""

    def __init__(self, judge: Judge, lock: Lock, lines: list[Line], name: str) -> None:
        self._judge = judge
        self._lock = lock
        self._name = name
        self._asked = merge(lines)
        self._torch = lock.builds.get(TORCH)
        self.torch = TorchCandidate(judge, self._torch, self._asked) if self._torch else None

    @property
    def is_overridden(self) -> bool:
        """Whether a line replaces what other packages require of this one."""
        return any(line.override for line in self._asked.get(self._name, RootRequirement()).lines)

    def bounds(self) -> Iterator[Limit]:
        """Yield every bound on the package, whether or not it is an upper one."""
        name, lock = self._name, self._lock
        for line in self._asked.get(name, RootRequirement()).lines:
            # A line that `--loosen` or a later list has set aside does not hold.
            if line.specifier and line.specifier.contains(lock.builds[name], True):
                yield Limit("pin", line.origin, f"{line.origin} has {line.text}", line.specifier)
        for hold in lock.holds:
            if hold.package == name and hold.bound:
                text = f"it is held to {hold.bound}, because {hold.reason}"
                yield Limit("import", hold.caller or "the trainer", text, SpecifierSet(hold.bound))
        yield from self._cell()
        yield from self._demands()

    def _cell(self) -> Iterator[Limit]:
        if not (self.torch and self.torch.stack):
            return
        cell, stack = self.torch.cell(self._name) or self.torch.plugins.get(self._name), self.torch.stack
        if cell and cell.versions.contains(self._lock.builds[self._name], True):
            text = f"torch {stack.build} is known to work with {self._name}{cell.versions} (stack {stack.id})"
            yield Limit("cell", stack.id, text, cell.versions)

    def _demands(self) -> Iterator[Limit]:
        """Yield the bounds that the matrix's rules put on this package for the sake of another."""
        for parent, version in self._lock.builds.items():
            for constraint in self._judge.demands(parent, version, self._torch):
                needed = constraint.requirement
                if needed.name != self._name or constraint.is_pin or not binds(constraint, self._asked):
                    continue  # A build's own pins are in its metadata too.
                rules = self._judge.matrix.rules_of(parent)
                rule = next((r.id for r in rules if constraint.message.endswith(r.reason)), parent)
                yield Limit("rule", rule, f"{constraint.message} (rule {rule})", needed.specifier)

    def of_release(self, version: Version) -> Limit | None:
        """Return what the matrix has against one newer release itself, beside the other locked packages."""
        name, judge = self._name, self._judge
        if self.torch:
            version = self.torch.as_built(name, version)
        faults = [f for f in judge.about(name, version, self._torch) if f.severity == "error"]
        faults += judge.lost_features(name, version, self._torch)
        for constraint in judge.demands(name, version, self._torch):
            other = self._lock.builds.get(constraint.requirement.name)
            if other and binds(constraint, self._asked) and (fault := constraint.judge(other)):
                faults.append(fault)
        return self._limit_of(faults[0], version) if faults else None

    def _limit_of(self, fault: Finding, version: Version) -> Limit:
        flavour = self.torch.flavour if self.torch else None
        for rule in self._judge.matrix.rules_of(self._name):
            if rule.finding == fault.id and rule.holds(version, self._judge.target, self._torch, flavour):
                return Limit("rule", rule.id, f"{fault.message} (rule {rule.id})")
        return Limit("release", f"{self._name} {version}", fault.message)

    def of_torch(self, version: Version) -> Limit | None:
        """Return why no known-good stack of a newer torch fits the target and the list, if none does."""
        asked = {name: wanted for name, wanted in self._asked.items() if name != TORCH}
        stacks = [stack for stack in self._judge.stacks if public(stack.build) == public(version)]
        if not stacks:
            text = f"the matrix has no known-good stack of torch {version} for this platform and backend"
            return Limit("cell", "the matrix", text)
        nearest = min(
            (TorchCandidate(self._judge, s.build, asked) for s in stacks), key=lambda c: len(c.errors)
        )
        if nearest.errors and nearest.stack:
            return Limit("cell", nearest.stack.id, f"{nearest.errors[0].message} (stack {nearest.stack.id})")
        ranking = Ranking(self._judge, {**asked, TORCH: RootRequirement(SpecifierSet(f"=={version}"))})
        fitting = [candidate for candidate in ranking.fitting() if candidate.stack]
        is_from_pypi = bool(self.torch and self.torch.index == PYPI)
        usual = [
            c for c in fitting if ranking.serves_assumed_driver(c) and (c.index == PYPI or not is_from_pypi)
        ]
        if usual or not (fitting and (stack := fitting[0].stack)):
            return None
        if ranking.serves_assumed_driver(fitting[0]):
            text = f"torch {stack.build} would fit, but is on {stack.index}, and a build on PyPI is preferred"
        else:
            text = f"torch {stack.build} needs driver {stack.driver}, and the lock was made without --driver"
        return Limit("cell", stack.id, f"{text} (stack {stack.id})")

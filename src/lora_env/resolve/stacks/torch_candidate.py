"""One build of torch, and what it allows of everything else. No network is needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding, errors_in
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.flavours import flavour_in, labelled, public
from lora_env.matrix.judge import TORCH, Judge, once_each
from lora_env.matrix.stacks import PYPI, Cell
from lora_env.resolve.root_requirements import ANY, RootRequirement, binds, disjoint
from lora_env.values import replace


class TorchCandidate:
    def __init__(
        self, judge: Judge, torch: Version, asked: Mapping[str, RootRequirement], *, relaxed: bool = False
    ) -> None:
        """`relaxed` admits versions outside the stack's cells, as long as the judge finds no fault."""
        self.judge = judge
        self.torch = torch
        self.asked = asked
        self.relaxed = relaxed
        self._objections: dict[tuple[str, Version], Finding | None] = {}
        self.stack = judge.stack(torch)
        self.flavour = judge.flavour(TORCH, torch)
        if self.stack:
            self.index = self.stack.index
        else:
            self.index = (
                PYPI if judge.pypi_build(TORCH, torch) or not self.flavour else f"pytorch/{self.flavour}"
            )

    def cell(self, name: str) -> Cell | None:
        column = self.judge.matrix.catalog.package(name).column
        return self.stack.cells[column] if self.stack and column else None

    def source(self, name: str) -> str:
        """The index that a package comes from. No name outside that index's own list is opened to it."""
        cell = self.cell(name)
        index = cell.index if cell and cell.offers(name) else self.index
        other = self.judge.matrix.catalog.indexes.get(index.partition("/")[0])
        return index if other and other.holds(name) else PYPI

    def as_built(self, name: str, version: Version) -> Version:
        """The version with the label of the build that this choice would take."""
        if self.source(name) != PYPI:
            has_builds = name in self.judge.matrix.built_packages
            return labelled(version, self.flavour) if has_builds else version
        build = self.judge.pypi_build(name, version)
        return labelled(version, build.flavour) if build else version

    @cached_property
    def constraints(self) -> list[MatrixConstraint]:
        return self.judge.demands(TORCH, self.torch, self.torch)

    @cached_property
    def plugins(self) -> dict[str, Cell]:
        """The cells that are reached through another package's extra, by that package, where they fit."""
        cells = self.stack.cells.values() if self.stack else ()
        return {
            cell.via.name: cell
            for cell in cells
            if cell.via
            and "cpu" not in (requested := self.asked.get(cell.via.name, RootRequirement())).extras
            and not disjoint(requested.specifier, cell.versions)
        }

    def gpu_extras(self, name: str) -> list[str]:
        """The extras that bring a package's kernels for the target's GPUs, or for all if none is named."""
        if not (self.stack and self.stack.gpu_extra and (name == TORCH or self.cell(name))):
            return []
        architectures = [gpu.arch for gpu in self.judge.target.gpus] or self.stack.architectures
        return [self.stack.gpu_extra.replace("{arch}", arch) for arch in architectures]

    def _within_cell(self, name: str, cell: Cell) -> bool:
        """A cell gives way only to a pin that admits nothing in it."""
        requested = self.asked.get(name)
        if self.relaxed or requested is None:
            return not self.relaxed
        if not cell.offers(name):
            known = self.judge.matrix.builds(name)
            return not known or any(requested.admits(self.as_built(name, version)) for version in known)
        pin = requested.pin
        return not disjoint(SpecifierSet(f"=={public(pin)}") if pin else requested.specifier, cell.versions)

    def objection(self, name: str, version: Version) -> Finding | None:
        """Why this version cannot be locked beside this torch."""
        if (name, version) not in self._objections:
            self._objections[name, version] = self._objection(name, version)
        return self._objections[name, version]

    def _objection(self, name: str, version: Version) -> Finding | None:
        if name == TORCH:
            if version == self.torch or (not self.flavour and public(version) == self.torch):
                return None
            message = f"the stack's torch is {self.torch}"
            return Finding(
                finding_ids.TORCH_MISMATCH, "error", (TORCH,), message, "Loosen the bound on torch."
            )
        if errors := errors_in(self.judge.about(name, version, self.torch)):
            return errors[0]
        for constraint in self.constraints:
            if constraint.requirement.name == name and not constraint.requirement.specifier.contains(
                version, True
            ):
                return constraint.finding(f"{name} is {version}")
        is_asked = self.asked.get(name, RootRequirement()).required
        cell = self.cell(name) or (self.plugins.get(name) if is_asked else None)
        if self.stack and cell and self._within_cell(name, cell):
            if name not in self.plugins and not cell.offers(name):
                return self.judge.unavailable(self.stack, name)
            if not cell.versions.contains(version, prereleases=True):
                message = f"torch {self.torch} is known to work with {name}{cell.versions}, not {version}"
                return Finding(
                    finding_ids.UNVERIFIED, "error", (name, TORCH), message, f"Pin {name} to insist on it."
                )
        return None

    @cached_property
    def errors(self) -> list[Finding]:
        """What rules this torch out for the target and the user's lines."""
        found = errors_in(self.judge.about(TORCH, self.torch, self.torch))
        found += self._like_its_neighbour()
        found += self._unmet(self.constraints)
        for name, requested in self.asked.items():
            if requested.required and name != TORCH:
                found += self._errors_of(name, requested)
        return once_each(found)

    def _like_its_neighbour(self) -> list[Finding]:
        """A release of PyPI's that the matrix lacks is taken to be built like the nearest that it has.

        Otherwise a new torch on Windows, which is a CPU build, would pass with only a warning.
        """
        if self.flavour:
            return []
        if not (known := [v for v in self.judge.matrix.builds(TORCH) if self.judge.pypi_build(TORCH, v)]):
            return []
        nearest = max((version for version in known if version <= self.torch), default=min(known))
        context = f"the matrix lacks torch {self.torch}, so it is judged like the nearest release on PyPI"
        return [
            replace(error, message=f"{context}: {error.message}")
            for error in errors_in(self.judge.about(TORCH, nearest, nearest))
            if error.id != finding_ids.PYTHON_UNSUPPORTED
        ]

    def best_version(self, name: str) -> Version | None:
        """The newest known version of an asked package that is right for this torch."""
        return next((v for v in self._admitted(name, self.asked[name]) if not self._faults(name, v)), None)

    def _admitted(
        self, name: str, requested: RootRequirement, within: SpecifierSet = ANY
    ) -> Iterator[Version]:
        if pin := requested.pin:
            yield self.as_built(name, pin)
            return
        for version in self.judge.matrix.builds(name):
            if requested.admits(built := self.as_built(name, version)) and within.contains(built, True):
                yield built

    def _errors_of(self, name: str, requested: RootRequirement) -> list[Finding]:
        cell = self.cell(name)
        versions = self._admitted(name, requested)
        fallback = None
        if self.stack and cell and not requested.pin and self._within_cell(name, cell):
            if not cell.offers(name):
                return [self.judge.unavailable(self.stack, name)]
            # A cell may name versions whose builds the matrix does not list.
            versions, lowest = self._admitted(name, requested, cell.versions), _lowest(cell.versions)
            fallback = self.as_built(name, lowest) if lowest and requested.admits(lowest) else None
        if (newest := next(versions, fallback)) is None:
            return self._ruled_out(name, requested)
        faults = self._faults(name, newest)
        return faults if faults and all(self._faults(name, version) for version in versions) else []

    def _ruled_out(self, name: str, requested: RootRequirement) -> list[Finding]:
        """Whether the rules forbid a whole range. A verdict can change only at a bound: try those."""
        rules = self.judge.matrix.rules_of(name)
        if not rules:
            return []
        clauses = [*requested.specifier, *(clause for rule in rules for clause in rule.when.specifier)]
        bounds = {Version(c.version.removesuffix(".*")).base_version for c in clauses if c.operator != "==="}
        samples = {Version(bound + after) for bound in ("0", *bounds) for after in ("", ".0.0.0.1")}
        samples = set(filter(requested.admits, samples))
        faults = [errors_in(self.judge.about(name, version, self.torch)) for version in sorted(samples)]
        if not faults or not all(faults):
            return []
        return list(self._rule_errors(name, max(samples), f"{name}{requested.specifier}")) or faults[-1]

    def _rule_errors(self, name: str, sample: Version, subject: str) -> Iterator[Finding]:
        """Yield the errors that the rules find in a sample version, worded about `subject`.

        The judge would name the sample, which may be a version that was never released.
        """
        matrix, target = self.judge.matrix, self.judge.target
        for rule in matrix.rules_of(name):
            if not rule.holds(sample, target, self.torch, self.flavour):
                continue
            message = f"{subject} {rule.reason}"
            if rule.broken:
                packages = (name, TORCH) if rule.torch or rule.cuda else (name,)
                yield Finding(rule.finding, "error", packages, message, rule.fix)
            elif lacking := [c for c in rule.calls if target.zluda and matrix.zluda.lacks(target.zluda, c)]:
                message += f", and ZLUDA {target.zluda} lacks {' and '.join(lacking)}"
                yield Finding(rule.finding, "error", (name, "zluda"), message, rule.fix)

    def _faults(self, name: str, version: Version) -> list[Finding]:
        found = errors_in(self.judge.about(name, version, self.torch))
        found += self._unmet(self.judge.demands(name, version, self.torch))
        if found:
            return found
        supplied = self.as_built(name, public(version))
        if self.cell(name) and supplied.local and flavour_in(version.local) and supplied != version:
            message = f"{name} {version} is not the build that goes with torch {self.torch}"
            return [
                Finding(
                    finding_ids.CUDA_MISMATCH, "error", (name, TORCH), message, f"Use {name}=={supplied}."
                )
            ]
        objection = self.objection(name, version)
        return [objection] if objection else []

    def _unmet(self, constraints: list[MatrixConstraint]) -> Iterator[Finding]:
        for constraint in (constraint for constraint in constraints if binds(constraint, self.asked)):
            name, specifier = constraint.requirement.name, constraint.requirement.specifier
            requested = self.asked.get(name)
            if requested and requested.required and disjoint(requested.specifier, specifier):
                yield constraint.finding(f"{name}{requested.specifier} is asked for")
            for pin in self.judge.torch_pins(self.torch) if constraint.parent != TORCH else ():
                if pin.name == name and disjoint(pin.specifier, specifier):
                    finding = constraint.finding(f"torch {self.torch} brings {pin}")
                    yield Finding(
                        finding.id, "error", (*finding.packages, TORCH), finding.message, finding.fix
                    )


def _lowest(specifier: SpecifierSet) -> Version | None:
    """A version inside a cell, to stand for a package whose own builds the matrix does not list."""
    bounds = [clause.version for clause in specifier if clause.operator in ("==", "~=", ">=")]
    return Version(bounds[0].removesuffix(".*")) if bounds else None

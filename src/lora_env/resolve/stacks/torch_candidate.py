"""Work out which versions of other packages go with one build of torch, without using the network."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding, errors_in
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.flavours import flavour_in, labelled, public
from lora_env.matrix.judge import TORCH, Judge, once_each
from lora_env.matrix.stacks import PYPI, Cell
from lora_env.project.lines import COMMAND_LINE
from lora_env.resolve.root_requirements import ANY, RootRequirement, binds, disjoint, pin_of
from lora_env.resolve.stacks.extension_fit import ExtensionFit
from lora_env.values import replace


class TorchCandidate:
    """One build of torch under consideration, judged against the target and the user's requirements."""

    def __init__(
        self,
        judge: Judge,
        torch: Version,
        requirements: Mapping[str, RootRequirement],
        *,
        relaxed: bool = False,
        trust: Collection[str] = (),
    ) -> None:
        """With `relaxed`, versions outside the stack's cells are allowed if the judge finds no fault."""
        self.judge = judge
        self.torch = torch
        self.requirements = requirements
        self.relaxed = relaxed
        self._trust = trust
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
        """Return the stack's cell for a package, or None if there is no stack or no such column."""
        column = self.judge.matrix.catalog.package(name).column
        return self.stack.cells[column] if self.stack and column else None

    def source(self, name: str) -> str:
        """Return the index that a package comes from.

        A stack's index serves only the packages that the catalog lists for it. All others come from PyPI.
        """
        cell = self.cell(name)
        index = cell.index if cell and cell.offers(name) else self.index
        other = self.judge.matrix.catalog.indexes.get(index.partition("/")[0])
        return index if other and other.holds(name) else PYPI

    def as_built(self, name: str, version: Version) -> Version:
        """Return the version with the label, such as `+cu121`, of the build that goes with this torch."""
        if self.source(name) != PYPI:
            has_builds = name in self.judge.matrix.built_packages
            return labelled(version, self.flavour) if has_builds else version
        build = self.judge.pypi_build(name, version)
        return labelled(version, build.flavour) if build else version

    @cached_property
    def constraints(self) -> list[MatrixConstraint]:
        """The bounds that the matrix puts on other packages when this torch is locked."""
        return self.judge.demands(TORCH, self.torch, self.torch)

    @cached_property
    def plugins(self) -> dict[str, Cell]:
        """The cells of GPU plugins, keyed by the package (such as jax) whose extra brings the plugin.

        A cell is left out if the user asks for the `cpu` extra, or for versions outside the cell.
        """
        cells = self.stack.cells.values() if self.stack else ()
        return {
            cell.via.name: cell
            for cell in cells
            if cell.via
            and "cpu" not in (requested := self.requirements.get(cell.via.name, RootRequirement())).extras
            and not disjoint(requested.specifier, cell.versions)
        }

    def gpu_extras(self, name: str) -> list[str]:
        """Return the extras that bring a package's kernels for the target's GPUs, or else for all GPUs."""
        if not (self.stack and self.stack.gpu_extra and (name == TORCH or self.cell(name))):
            return []
        architectures = [gpu.arch for gpu in self.judge.target.gpus] or self.stack.architectures
        return [self.stack.gpu_extra.replace("{arch}", arch) for arch in architectures]

    def _must_stay_in_cell(self, name: str, cell: Cell) -> bool:
        """Return whether a package must stay within its cell: it must, unless the user's bounds forbid it."""
        requested = self.requirements.get(name)
        if self.relaxed or requested is None:
            return not self.relaxed
        if not cell.offers(name):
            known = self.judge.matrix.builds(name)
            return not known or any(requested.admits(self.as_built(name, version)) for version in known)
        pin = requested.pin
        return not disjoint(SpecifierSet(f"=={public(pin)}") if pin else requested.specifier, cell.versions)

    def objection(self, name: str, version: Version) -> Finding | None:
        """Return the reason why this version cannot be locked beside this torch, or None if it can."""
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
        if errors := self._errors_about(name, version):
            return errors[0]
        for constraint in self.constraints:
            if constraint.requirement.name == name and not constraint.requirement.specifier.contains(
                version, True
            ):
                return constraint.finding(f"{name} is {version}")
        is_required = self.requirements.get(name, RootRequirement()).required
        cell = self.cell(name) or (self.plugins.get(name) if is_required else None)
        if self.stack and cell and self._must_stay_in_cell(name, cell):
            if name not in self.plugins and not cell.offers(name):
                return self.judge.unavailable(self.stack, name)
            if not cell.versions.contains(version, prereleases=True):
                message = f"torch {self.torch} is known to work with {name}{cell.versions}, not {version}"
                return Finding(
                    finding_ids.UNVERIFIED, "error", (name, TORCH), message, f"Pin {name} to insist on it."
                )
        return None

    def _errors_about(self, name: str, version: Version) -> list[Finding]:
        """Return the judge's errors about a version, and as errors too the features that it would lose.

        A lost feature is put up with only for a list's exact pin, which its maintainer has chosen to ship.
        """
        errors = errors_in(self.judge.about(name, version, self.torch))
        errors += self.judge.unaided(name, version, self.torch, self._required_names)
        if (lost := self.judge.lost_features(name, version, self.torch)) and not self._is_lists_pin(name):
            errors += [replace(finding, severity="error") for finding in lost]
        return errors

    @cached_property
    def _required_names(self) -> set[str]:
        return {name for name, requested in self.requirements.items() if requested.required}

    def _is_lists_pin(self, name: str) -> bool:
        lines = self.requirements.get(name, RootRequirement()).lines
        return any(pin_of(line.specifier) and line.origin != COMMAND_LINE for line in lines)

    @cached_property
    def loses_features(self) -> bool:
        """Whether a part of some pinned package cannot work beside this torch."""
        return any(
            requested.required
            and self.judge.matrix.rules_of(name)
            and (pin := requested.pin)
            and self.judge.lost_features(name, pin, self.torch)
            for name, requested in self.requirements.items()
        )

    @cached_property
    def extensions(self) -> dict[str, ExtensionFit]:
        """How each extension that the user requires fits this torch."""
        matrix = self.judge.matrix
        return {
            name: ExtensionFit(self.judge, extension, self.torch, self._trust)
            for name in sorted(matrix.extension_names.intersection(self.requirements))
            if self.requirements[name].required
            and (extension := matrix.extension(name))
            and extension.has_builds
        }

    @cached_property
    def unsuited_extensions(self) -> list[str]:
        """The required extensions that another torch would serve better."""
        return [name for name, fit in self.extensions.items() if not fit.suits(self.requirements[name])]

    @cached_property
    def errors(self) -> list[Finding]:
        """The errors that rule this torch out for the target and the user's requirements."""
        found = errors_in(self.judge.about(TORCH, self.torch, self.torch))
        found += self._errors_of_nearest_release()
        found += self._unmet(self.constraints)
        for name, requested in self.requirements.items():
            if requested.required and name != TORCH:
                found += self._errors_of(name, requested)
        return once_each(found)

    def _errors_of_nearest_release(self) -> list[Finding]:
        """Judge a PyPI release that the matrix lacks like the nearest known release, and return its errors.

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
        """Return the newest known version of a requested package that works with this torch, or None."""
        if name in self.extensions and (wheels := self.extensions[name].wheels(self.requirements[name])):
            return wheels[0].build
        return next(
            (v for v in self._admitted(name, self.requirements[name]) if not self._faults(name, v)), None
        )

    def _admitted(
        self, name: str, requested: RootRequirement, within: SpecifierSet = ANY
    ) -> Iterator[Version]:
        """Yield the known builds of a package that both the user's requirement and `within` allow."""
        if pin := requested.pin:
            yield self.as_built(name, pin)
            yield from self.extensions[name].builds_of(pin) if name in self.extensions else ()
            return
        for version in self.judge.matrix.builds(name):
            if requested.admits(built := self.as_built(name, version)) and within.contains(built, True):
                yield built

    def _errors_of(self, name: str, requested: RootRequirement) -> list[Finding]:
        """Return the errors of a required package's newest version, unless some allowed version has none."""
        cell = self.cell(name)
        versions = self._admitted(name, requested)
        fallback = None
        if self.stack and cell and not requested.pin and self._must_stay_in_cell(name, cell):
            if not cell.offers(name):
                return [self.judge.unavailable(self.stack, name)]
            # A cell may name versions whose builds the matrix does not list.
            versions, lowest = self._admitted(name, requested, cell.versions), _lowest(cell.versions)
            fallback = self.as_built(name, lowest) if lowest and requested.admits(lowest) else None
        if (newest := next(versions, fallback)) is None:
            return self._errors_of_range(name, requested)
        faults = self._faults(name, newest)
        return faults if faults and all(self._faults(name, version) for version in versions) else []

    def _errors_of_range(self, name: str, requested: RootRequirement) -> list[Finding]:
        """Return errors if the matrix's rules forbid every version that the user's requirement allows.

        A rule's verdict can change only at a bound, so versions at and just above each bound are sampled.
        """
        rules = self.judge.matrix.rules_of(name)
        if not rules or name in self.extensions:  # An extension's real releases are judged when resolving.
            return []
        clauses = [*requested.specifier, *(clause for rule in rules for clause in rule.when.specifier)]
        bounds = {Version(c.version.removesuffix(".*")).base_version for c in clauses if c.operator != "==="}
        samples = {Version(bound + after) for bound in ("0", *bounds) for after in ("", ".0.0.0.1")}
        samples = set(filter(requested.admits, samples))
        faults = [self._errors_about(name, version) for version in sorted(samples)]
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
        """Return the errors of one version of a package beside this torch."""
        found = self._errors_about(name, version)
        found += self._unmet(self.judge.demands(name, version, self.torch))
        if found:
            return found
        matching_build = self.as_built(name, public(version))
        if (
            self.cell(name)
            and matching_build.local
            and flavour_in(version.local)
            and matching_build != version
        ):
            message = f"{name} {version} is not the build that goes with torch {self.torch}"
            return [
                Finding(
                    finding_ids.CUDA_MISMATCH,
                    "error",
                    (name, TORCH),
                    message,
                    f"Use {name}=={matching_build}.",
                )
            ]
        objection = self.objection(name, version)
        return [objection] if objection else []

    def _unmet(self, constraints: list[MatrixConstraint]) -> Iterator[Finding]:
        """Yield an error for each constraint that contradicts the user's lines or torch's own pins."""
        for constraint in (constraint for constraint in constraints if binds(constraint, self.requirements)):
            name, specifier = constraint.requirement.name, constraint.requirement.specifier
            requested = self.requirements.get(name)
            if requested and requested.required and disjoint(requested.specifier, specifier):
                yield constraint.finding(f"{name}{requested.specifier} is asked for")
            for pin in self.judge.torch_pins(self.torch) if constraint.parent != TORCH else ():
                if pin.name == name and disjoint(pin.specifier, specifier):
                    finding = constraint.finding(f"torch {self.torch} brings {pin}")
                    yield Finding(
                        finding.id, "error", (*finding.packages, TORCH), finding.message, finding.fix
                    )


def _lowest(specifier: SpecifierSet) -> Version | None:
    """Return a cell's lower bound, which stands in for a package whose builds the matrix does not list."""
    bounds = [clause.version for clause in specifier if clause.operator in ("==", "~=", ">=")]
    return Version(bounds[0].removesuffix(".*")) if bounds else None

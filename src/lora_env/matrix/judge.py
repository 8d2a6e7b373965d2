"""The one judge: what is wrong with these versions, together, on this target.

A version's local label (`2.5.1+cu124`) says which build it is. Without one it is PyPI's build for
the target's platform.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.flavours import Flavour, flavour_in, has_kernels, is_foreign, labelled, public
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import Rule, requirement
from lora_env.matrix.stacks import Stack
from lora_env.matrix.unlisted import Unlisted, unlisted_in
from lora_env.target import Gpu, Target, numbers
from lora_env.values import replace

TORCH = "torch"


def _error(fault: FindingId, packages: tuple[str, ...], message: str, fix: str) -> Finding:
    return Finding(fault, "error", packages, message, fix)


def once_each(findings: list[Finding]) -> list[Finding]:
    """One finding for each fault between two packages, however many facts show it."""
    first: dict[object, Finding] = {}
    for finding in findings:
        pair = (finding.id, finding.severity, frozenset(finding.packages))
        first.setdefault(pair if len(finding.packages) == 2 else finding, finding)
    return list(first.values())


class Judge:
    def __init__(
        self,
        matrix: Matrix,
        target: Target,
        *,
        installed_builds: Mapping[str, Build] | None = None,
        has_gfx_override: bool = True,
    ) -> None:
        """`seen` holds builds read from an environment's own files, which are believed over the matrix.

        `may_borrow` says that `HSA_OVERRIDE_GFX_VERSION` is, or will be, set where a Radeon needs it.
        """
        self.installed_builds = installed_builds or {}
        self.has_gfx_override = has_gfx_override
        self.matrix = matrix
        self.target = target
        self.stacks = matrix.stacks_for(target.platform, target.backend)
        # The resolver asks the same questions for every candidate and every stack.
        self.pypi_build, self.stack = cache(self._pypi_build), cache(self._stack)
        self._rules = cache(self._rules_that_hold)
        self.about, self.demands = cache(self._about), cache(self._demands)
        self.torch_pins = cache(self._torch_pins)
        self._by_build = {stack.build: stack for stack in self.stacks}

    def findings(self, versions: Mapping[str, Version], *, whole: bool = False) -> list[Finding]:
        """`whole` says that no other package is there, so that a missing one is a fault too."""
        torch = versions.get(TORCH)
        found: list[Finding] = []
        for name in sorted(versions, key=lambda name: (name != TORCH, name)):
            found += self.about(name, versions[name], torch)
            for demand in self.demands(name, versions[name], torch):
                other = demand.requirement.name
                if demand.beside and demand.beside not in versions:
                    continue
                if other not in versions:
                    if demand.added and whole:
                        found.append(demand.missing())
                elif unmet := demand.judge(versions[other]):
                    found.append(unmet)
        unlisted = self.unlisted(versions)
        return once_each(unlisted.told_in(found) if unlisted else found)

    def unlisted(self, versions: Mapping[str, Version]) -> Unlisted | None:
        """The facts about these versions that no file of the matrix has."""
        return unlisted_in(self.matrix, versions, self.target.platform, self.stack(versions.get(TORCH)))

    def _about(self, name: str, version: Version, torch: Version | None) -> list[Finding]:
        """What is wrong with one package on the target and beside this torch."""
        found = list(self._torch(version) if name == TORCH else self._companion(name, version, torch))
        for rule in self._rules(name, version, torch):
            if rule.broken:
                packages = (name, TORCH) if rule.torch or rule.cuda else (name,)
                found.append(_error(rule.finding, packages, f"{name} {version} {rule.reason}", rule.fix))
            elif lacking := self._zluda_lacks(rule):
                message = f"{name} {version} {rule.reason}, and ZLUDA {self.target.zluda} lacks {lacking}"
                found.append(_error(rule.finding, (name, "zluda"), message, rule.fix))
        if name != TORCH and not any(finding.severity == "error" for finding in found):
            found += self._against_cell(name, version, torch)
        return found

    def _demands(self, name: str, version: Version, torch: Version | None) -> list[MatrixConstraint]:
        demands = [
            MatrixConstraint(
                name,
                needed,
                added,
                rule.finding,
                f"{name} {version} needs {needed}: it {rule.reason}",
                partial=rule.partial,
                beside=rule.beside,
            )
            for rule in self._rules(name, version, torch)
            for added, group in ((False, rule.needs), (True, rule.adds))
            for needed in group
        ]
        if build := self.pypi_build(name, version):
            for needed in build.requirements:
                fault = self.matrix.catalog.package(needed.name).fault
                demands.append(
                    MatrixConstraint(
                        name, needed, False, fault, f"{name} {version} needs {needed}", is_pin=True
                    )
                )
        return demands

    def _torch_pins(self, torch: Version) -> list[Requirement]:
        """The triton and NVIDIA libraries that installing this torch brings, as far as they are known."""
        if build := self.pypi_build(TORCH, torch):
            return list(build.requirements)
        stack = self.stack(torch)
        records = self.matrix.records(stack.index, TORCH, stack.platform) if stack else ()
        lines = (
            line for record in records if public(record.version) == public(torch) for line in record.requires
        )
        return [requirement(line) for line in lines if line.startswith("nvidia") or "triton" in line]

    def _pypi_build(self, name: str, version: Version) -> Build | None:
        """The build that was seen, else PyPI's for the target, unless the label says that this is another."""
        if name in self.installed_builds and self.installed_builds[name].version == version:
            return self.installed_builds[name]
        build = self.matrix.builds(name).get(public(version), {}).get(self.target.platform)
        label = flavour_in(version.local)
        if is_foreign(version) or (build and label and build.flavour not in (None, label)):
            return None
        return build

    def flavour(self, name: str, version: Version) -> Flavour | None:
        if build := self.pypi_build(name, version):
            return build.flavour
        return flavour_in(version.local)

    def _stack(self, torch: Version | None) -> Stack | None:
        if torch is None:
            return None
        return self._by_build.get(labelled(public(torch), self.flavour(TORCH, torch)))

    def borrowed_kernels(self, gpu: Gpu, architectures: tuple[str, ...]) -> str | None:
        """The `HSA_OVERRIDE_GFX_VERSION` under which a Radeon that has no kernels runs a sibling's."""
        if self.target.os != "linux" or has_kernels(architectures, gpu.arch):
            return None
        override = self.matrix.gpus.hsa_override(gpu)
        return override[1] if override and override[0] in architectures else None

    def _rules_that_hold(self, name: str, version: Version, torch: Version | None) -> list[Rule]:
        rules = self.matrix.rules_of(name)
        flavour = self.flavour(TORCH, torch) if torch and rules else None
        return [rule for rule in rules if rule.holds(version, self.target, torch, flavour)]

    def _zluda_lacks(self, rule: Rule) -> str:
        if not (rule.calls and self.target.zluda):
            return ""
        return " and ".join(call for call in rule.calls if self.matrix.zluda.lacks(self.target.zluda, call))

    def _torch(self, version: Version) -> Iterator[Finding]:
        flavour, stack, build = (
            self.flavour(TORCH, version),
            self.stack(version),
            self.pypi_build(TORCH, version),
        )
        version = labelled(version, flavour)
        if flavour and (wrong := self._wrong_backend(TORCH, version, flavour)):
            yield wrong
            return
        yield from self._python(TORCH, version, stack.pythons if stack else build.pythons if build else ())
        if flavour:
            if build and build.architectures and self.target.backend == flavour.family:
                architectures = build.architectures
            elif stack:
                architectures = stack.architectures
            else:
                # An unknown release still has no kernels that no build of its flavour ever had.
                siblings = (other for other in self.stacks if other.flavour == flavour)
                architectures = tuple(
                    dict.fromkeys(arch for other in siblings for arch in other.architectures)
                )
            yield from list(self._kernels(TORCH, version, architectures)) or self._own_kernels(
                version, flavour, architectures
            )
            yield from self._driver(TORCH, version, flavour, stack.driver if stack else "")
        if stack is None and not (self.target.backend == "cpu" and self._is_a_stack(version)):
            message = f"torch {version} is in no known-good stack for {self.target.backend} on this platform"
            fix = "Leave torch unpinned to get one that is; if it is new, lock with --allow-unlisted."
            yield Finding(finding_ids.UNVERIFIED, "warning", (TORCH,), message, fix)

    def _is_a_stack(self, torch: Version) -> bool:
        return any(stack.build == torch for stack in self.matrix.stacks(self.target.platform))

    def _wrong_backend(self, name: str, version: Version, flavour: Flavour) -> Finding | None:
        backend = self.matrix.catalog.backends[self.target.backend]
        allowed = not backend.flavours or flavour.name in backend.flavours
        if self.target.backend == "cpu" or (flavour.family == backend.family and allowed):
            return None
        card = self.target.gpu_names or f"{self.target.backend} GPU"
        needed = " or ".join(backend.flavours) or backend.family
        fix = f"Use a {needed} build of {name}."
        if flavour.family == "cpu":
            return _error(
                finding_ids.CPU_BUILD,
                (name,),
                f"{name} {version} is a CPU build and cannot use the {card}",
                fix,
            )
        message = f"{name} {version} is a {flavour.in_words} build, and the {card} needs {needed}"
        return _error(finding_ids.CUDA_MISMATCH, (name,), message, fix)

    def _python(self, name: str, version: Version, pythons: tuple[str, ...]) -> Iterator[Finding]:
        if pythons and self.target.python not in pythons:
            message = f"{name} {version} has no build for Python {self.target.python}"
            yield _error(
                finding_ids.PYTHON_UNSUPPORTED,
                (name,),
                message,
                f"It has builds for {', '.join(pythons)}: pass --python.",
            )

    def _kernels(
        self,
        name: str,
        version: Version,
        architectures: tuple[str, ...],
        fault: FindingId = finding_ids.GPU_UNSUPPORTED,
    ) -> Iterator[Finding]:
        for gpu in self.target.gpus if architectures else ():
            override = self.borrowed_kernels(gpu, architectures)
            if not has_kernels(architectures, gpu.arch) and not (override and self.has_gfx_override):
                card = gpu.name if gpu.name == gpu.arch else f"the {gpu.name} ({gpu.arch})"
                message = f"{name} {version} has no kernels for {card}; it has {' '.join(architectures)}"
                fix = f"Set HSA_OVERRIDE_GFX_VERSION={override}, so that it runs a sibling's."
                yield _error(
                    fault,
                    (name,),
                    message,
                    fix if override else f"Use a build of {name} that has {gpu.arch}.",
                )

    def _own_kernels(self, torch: Version, flavour: Flavour, codes: tuple[str, ...]) -> Iterator[Finding]:
        for gpu in self.target.gpus if codes and flavour.family == "cuda" else ():
            since = self.matrix.gpus.own_kernels_below(gpu)
            usable = [code for code in codes if code == gpu.arch or code.startswith("compute")]
            if since and numbers(flavour.runtime) < numbers(since) and not has_kernels(usable, gpu.arch):
                message = (
                    f"torch {torch} has no {gpu.arch} kernels, which the {gpu.name} needs before CUDA {since}"
                )
                fix = f"Use a build for CUDA {since} or later, or one that has {gpu.arch}."
                yield _error(finding_ids.GPU_UNSUPPORTED, (TORCH,), message, fix)

    def _driver(self, name: str, version: Version, flavour: Flavour, needed: str = "") -> Iterator[Finding]:
        needed = needed or self.matrix.catalog.min_driver(flavour, self.target.os)
        driver = self.target.driver
        if self.target.backend != "cuda" or not driver:
            return
        if needed and driver_below(driver, needed):
            message = f"{name} {version} uses {flavour.in_words}, which needs driver {needed}, not {driver}"
            yield _error(
                finding_ids.DRIVER_TOO_OLD,
                (name,),
                message,
                "Update the NVIDIA driver, or use an older CUDA.",
            )
        for gpu in self.target.gpus:
            if (first := self.matrix.gpus.min_driver(gpu)) and driver_below(driver, first):
                message = f"the {gpu.name} needs driver {first} or later, not {driver}"
                yield _error(finding_ids.DRIVER_TOO_OLD, (name,), message, "Update the NVIDIA driver.")

    def _companion(self, name: str, version: Version, torch: Version | None) -> Iterator[Finding]:
        # Third parties' wheels of flash-attn and the like are labelled `+cu128torch2.7`.
        in_label = version.local and re.search(r"torch(\d+\.\d+)(?!\d|.*andhigher)", version.local)
        if name not in self.matrix.built_packages and not in_label:
            return
        everywhere = {} if is_foreign(version) else self.matrix.builds(name).get(public(version), {})
        build = self.pypi_build(name, version)
        # Every flavour of one release is built for the same torch, so a sibling speaks for it.
        sibling = build or max(everywhere.values(), key=lambda other: bool(other.architectures), default=None)
        flavour = self.flavour(name, version)
        made_for = sibling.torch if sibling else SpecifierSet(f"=={in_label[1]}.*") if in_label else None
        torch_flavour = self.flavour(TORCH, torch) if torch else None
        shown = labelled(torch, torch_flavour) if torch else None
        if build:
            yield from self._python(name, version, build.pythons)
        if (
            made_for
            and torch
            and not (made_for.contains(torch, True) or made_for.contains(torch.base_version))
        ):
            message = f"{name} {version} was built for torch {str(made_for).removeprefix('==')}, not {shown}"
            yield _error(
                finding_ids.TORCH_MISMATCH, (name, TORCH), message, f"Use the {name} made for your torch."
            )
        elif flavour and torch_flavour and shown:
            yield from self._runtimes(
                name, version, flavour, shown, torch_flavour, bool(sibling and sibling.same_runtime)
            )
        if flavour and flavour.family == "cuda" and self.target.backend == "cuda":
            yield from self._kernels(name, version, sibling.architectures if sibling else ())
            if torch is None:
                yield from self._driver(name, version, flavour)
        if build and build.libraries is not None:
            yield from self._libraries(build, torch_flavour)

    def _runtimes(
        self,
        name: str,
        version: Version,
        flavour: Flavour,
        torch: Version,
        torch_flavour: Flavour,
        exact: bool,
    ) -> Iterator[Finding]:
        if self._wrong_backend(TORCH, torch, torch_flavour):
            return
        if flavour.family == "cpu" and (
            wrong := self._wrong_backend(name, labelled(version, flavour), flavour)
        ):
            yield wrong
        elif flavour.family not in ("cpu", "mps") and (
            (flavour.family, flavour.major) != (torch_flavour.family, torch_flavour.major)
            or (exact and flavour != torch_flavour)
        ):
            message = (
                f"{name} {version} was built for {flavour.in_words}, "
                f"and torch {torch} for {torch_flavour.in_words}"
            )
            yield _error(
                finding_ids.CUDA_MISMATCH, (name, TORCH), message, f"Use a {torch_flavour} build of {name}."
            )

    def _libraries(self, build: Build, torch_flavour: Flavour | None) -> Iterator[Finding]:
        name, fault = build.package, self.matrix.catalog.package(build.package).fault
        fix = f"Use another version of {name}."
        if not build.libraries:
            yield _error(
                fault, (name,), f"{name} {build.version} holds no library for {self.target.platform}", fix
            )
        elif torch_flavour and (library := build.library_for(torch_flavour)):
            if self.target.backend == torch_flavour.family:
                yield from self._kernels(name, build.version, build.libraries[library], fault)
        elif torch_flavour:
            held = " ".join(build.libraries)
            message = f"{name} {build.version} holds no library for {torch_flavour.in_words}, only {held}"
            yield _error(fault, (name, TORCH), message, fix)

    def _against_cell(self, name: str, version: Version, torch: Version | None) -> Iterator[Finding]:
        """A cell says what is known to work. It proves a fault only where the matrix knows nothing else."""
        stack, package = self.stack(torch), self.matrix.catalog.package(name)
        cell = stack.cells[package.column] if stack and package.column else None
        has_builds = name in self.matrix.built_packages
        within = cell and not cell.unavailable and cell.versions.contains(version, prereleases=True)
        if stack and cell and cell.leave_out and not is_foreign(version) and name == package.column:
            yield self.unavailable(stack, name)
        elif has_builds and (
            is_foreign(version) or not (within or public(version) in self.matrix.builds(name))
        ):
            message = f"the matrix does not know {name} {version}, so it cannot vouch for it"
            yield Finding(
                finding_ids.UNVERIFIED, "warning", (name,), message, f"Use a published release of {name}."
            )
        elif stack and cell and (cell.unavailable or (has_builds and not cell.offers(name))):
            yield replace(self.unavailable(stack, name), id=finding_ids.UNVERIFIED, severity="warning")
        elif stack and cell and not within:
            message = f"torch {stack.build} goes with {cell.package}{cell.versions}"
            wanted = MatrixConstraint(
                TORCH, Requirement(f"{name}{cell.versions}"), False, package.fault, message, is_pin=True
            )
            if finding := wanted.judge(version):
                finding = replace(finding, packages=(name, TORCH), fix=f"Use {cell.package}{cell.versions}.")
                yield (
                    replace(finding, id=finding_ids.UNVERIFIED, severity="warning") if has_builds else finding
                )

    def unavailable(self, stack: Stack, name: str) -> Finding:
        """The refusal of a package whose cell in this stack is empty, or is another package's."""
        package = self.matrix.catalog.package(name)
        cell = stack.cells[package.column]
        fault = finding_ids.ZLUDA_UNSUPPORTED if self.target.backend == "zluda" else package.fault
        if cell.unavailable:
            reason, fix = cell.unavailable, f"Remove {name}, or use a stack that has it."
        else:
            reason, fix = f"it takes {cell.package} instead", f"Ask for {cell.via or cell.package}."
        return _error(fault, (name, TORCH), f"{name} is unavailable for torch {stack.build}: {reason}", fix)


def driver_below(driver: str, needed: str) -> bool:
    """Compared only as far as the driver is given, so that `525` serves what needs `525.60.13`."""
    have = numbers(driver)
    return have < numbers(needed)[: len(have)]

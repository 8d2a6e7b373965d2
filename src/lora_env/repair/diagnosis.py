"""Sort the faults of an environment by their cure, and decide which installed packages can stay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.environment.environments import Environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.unmet_bounds import unmet_bounds
from lora_env.findings import Finding, MachineFault, errors_in
from lora_env.matrix.flavours import labelled
from lora_env.matrix.judge import TORCH, Judge
from lora_env.resolve.stacks.torch_candidate import TorchCandidate


class Diagnosis:
    """A diagnosis holds the packages of a broken environment and says which of them are at fault.

    An error is cured either by other versions, or, if it lies in a package's files, by installing that
    package again. An error in the files names the affected package first. Any second name is torch, if
    the package does not link with it, or else the package that overwrote the files.
    """

    def __init__(
        self,
        environment: Environment,
        inventory: Inventory,
        installed_judge: Judge,
        errors: list[Finding],
        with_bad_imports: Sequence[str] = (),
    ) -> None:
        self.installed = environment.installed
        self.versions = inventory.versions
        self.installed_judge = installed_judge
        """This judge knows the builds that were read from the installed files."""
        self.judge = Judge(installed_judge.matrix, installed_judge.target)
        """This judge knows only the matrix, and so suits packages that are not installed yet."""
        self._catalog = installed_judge.matrix.catalog
        version_errors = {
            *installed_judge.findings(inventory.versions),
            *unmet_bounds(environment, self._catalog, installed_judge.target),
        }
        self._in_version_conflict = [
            name for error in errors if error in version_errors for name in error.packages
        ]
        self._with_bad_imports = with_bad_imports
        self._file_errors = [
            error for error in errors if error not in version_errors and not isinstance(error, MachineFault)
        ]
        self.overwriters = {
            error.packages[1]
            for error in self._file_errors
            if len(error.packages) == 2 and error.packages[1] != TORCH
        }
        """These packages have overwritten the files of other packages."""

    @property
    def faulty(self) -> set[str]:
        """Return the names of the packages that are in a version conflict or have bad files."""
        return {*self._in_version_conflict, *(error.packages[0] for error in self._file_errors)}

    @property
    def torch_build(self) -> Version:
        """Return the installed torch's version with its flavour as a label, such as 2.5.1+cu124."""
        torch = self.versions[TORCH]
        return labelled(torch, self.installed_judge.flavour(TORCH, torch))

    def is_in_stack(self, name: str) -> bool:
        """Return whether the package is torch or has a column in the matrix's stacks."""
        return name == TORCH or bool(self._catalog.package(name).column)

    def is_torch_runtime(self, name: str) -> bool:
        """Return whether the package is one that torch brings along, and so is replaced with torch."""
        return self._catalog.package(name).column == "triton" or name.startswith(("nvidia-", "cuda-"))

    def published_name(self, name: str) -> str:
        """Return the name under which this target's stacks get the package.

        The name differs only for triton, whose Windows port may be installed as plain `triton`.
        """
        column = self._catalog.package(name).column
        if column != "triton":
            return name
        cells = (stack.cells[column] for stack in self.judge.stacks)
        names = {cell.package for cell in cells if not cell.unavailable}
        return names.pop() if len(names) == 1 else name

    def unavailable_packages(self) -> set[str]:
        """Return the conflicting packages that no stack for this target has, which only removal cures."""
        return {
            name
            for name in self._in_version_conflict
            if (column := self._catalog.package(name).column)
            and all(stack.cells[column].unavailable for stack in self.judge.stacks)
        }

    def packages_to_resolve(self) -> list[str]:
        """Return torch, the packages at fault and the rest of the stack, as the resolver's requirements.

        torch's own dependencies are left out, since another torch may not have them. numpy and
        setuptools are exceptions, because other packages use them too.
        """
        torch = self.installed.get(TORCH)
        torch_dependencies = {r.name for r in torch.requires(self.judge.target)} if torch else set()
        stack = [name for name in self.versions if self.is_in_stack(name) and name not in torch_dependencies]
        damaged = [error.packages[0] for error in self._file_errors if not self.has_no_known_cure(error)]
        left_out = self.overwriters | (torch_dependencies - {"numpy", "setuptools"})
        names = [
            self.published_name(name)
            for name in (*self._in_version_conflict, *damaged, *stack)
            if name in self.versions and name not in left_out
        ]
        return list(dict.fromkeys([*([TORCH] if torch else []), *names, *self._with_bad_imports]))

    def has_no_known_cure(self, error: Finding) -> bool:
        """Return whether a package fails to link with torch, and the matrix knows no build that does."""
        fails_to_link = error in self._file_errors and TORCH in error.packages[1:]
        return fails_to_link and not self.is_in_stack(error.packages[0])

    def keepable(self, candidate: TorchCandidate | None) -> set[str]:
        """Return the names of the installed packages that can stay as they are beside this torch."""
        same_torch = candidate is None or candidate.torch == self.torch_build
        torch = self.versions.get(TORCH) if same_torch or candidate is None else candidate.torch
        not_linking = {error.packages[0] for error in self._file_errors if TORCH in error.packages[1:]}
        damaged = {error.packages[0] for error in self._file_errors if TORCH not in error.packages[1:]}
        constraints = self.installed_judge.demands(TORCH, torch, torch) if torch else []

        def can_stay(name: str, version: Version) -> bool:
            if name in damaged or name in self.overwriters or (name == TORCH and not same_torch):
                return False
            if self.is_in_stack(name) and name != TORCH and same_torch and name in not_linking:
                return False
            if self.is_in_stack(name) and not same_torch and candidate and candidate.objection(name, version):
                return False
            findings = [
                finding
                for constraint in constraints
                if constraint.requirement.name == name and (finding := constraint.judge(version))
            ]
            if name != TORCH:
                findings += self.installed_judge.about(name, version, torch)
            return not errors_in(findings)

        return {name for name, version in self.versions.items() if can_stay(name, version)}

    def is_met(self, requirement: Requirement) -> bool:
        """Return whether the required package is installed in a version that the requirement allows."""
        version = self.versions.get(requirement.name)
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    def met_requirements(self) -> Iterator[tuple[str, Requirement]]:
        """Yield each requirement that the environment meets, after the name of the package that has it."""
        for name, package in self.installed.items():
            for requirement in filter(self.is_met, package.requires(self.judge.target)):
                yield name, requirement

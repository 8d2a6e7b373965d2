"""This module words a signature's finding for one log, naming the packages that the log shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.logs.blame import PROGRAM, Blame
from lora_env.logs.facts import Facts, pin_command
from lora_env.logs.matches import Hit
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.signatures import fields_of
from lora_env.values import Struct


class MissingName(Struct, frozen=True):
    """A module, or a name in a module, that the installed release of a distribution lacks."""

    distribution: str
    module: str
    name: str
    """This is empty if the module itself is missing."""

    def __str__(self) -> str:
        return self.name or self.module


def _first_filled(templates: Sequence[str], values: Mapping[str, str]) -> str:
    """Fill in the first template for whose every field there is a value, or else the last."""
    usable = (template for template in templates if all(map(values.get, fields_of(template))))
    template = next(usable, templates[-1] if templates else "")
    return template.format_map({field: values.get(field, "") for field in fields_of(template)})


class Wording(Struct, frozen=True):
    """The facts of one log and the matrix, from which the fields of a signature are filled."""

    facts: Facts
    matrix: Matrix

    def finding(self, hit: Hit, blame: Blame, severity: Severity) -> Finding:
        """Return a hit's finding.

        A message may name any module. `packages` holds only distributions that the matrix knows, and a fix
        only those that it is safe to hand to pip.
        """
        modules = self._modules_in_roles(hit, blame)
        owners = {role: self._distributions(module) for role, module in modules.items()}
        shared = {**hit.groups, "building": self.facts.building or ""}
        known = {role: names[0] if names else "" for role, names in owners.items()}
        spoken = {
            role: known[role] or module.replace(PROGRAM, "the program") for role, module in modules.items()
        }
        movable = {role: self._movable(names) for role, names in owners.items()}
        signature = hit.signature
        packages = (_first_filled([template], shared | known) for template in signature.packages)
        finding = Finding(
            signature.finding,
            severity,
            tuple(dict.fromkeys(canonicalize_name(name) for name in packages if name)),
            _first_filled(signature.messages, shared | spoken),
        )
        extension = known["extension"]
        add_on = "" if self.matrix.catalog.package(extension).column else extension
        fix = _first_filled(signature.fixes, shared | movable | {"extension": extension, "add_on": add_on})
        fix = f"{self._from_matrix(hit, finding)} {fix}".strip() if severity != "note" else fix
        return Finding(finding.id, severity, finding.packages, finding.message, fix)

    def missing_name(self, blame: Blame) -> MissingName | None:
        """Return what an installed package lacks, if pip could put another release in its place."""
        distribution = self._movable(self._distributions(blame.missing_module))
        is_installed = blame.missing_name or blame.missing_module not in self.matrix.modules.owners
        if distribution and is_installed and blame.caller != blame.provider and not blame.is_circular:
            return MissingName(distribution, blame.missing_module, blame.missing_name)
        return None

    def _modules_in_roles(self, hit: Hit, blame: Blame) -> dict[str, str]:
        """Return the module in each role. A named group of the pattern comes before the frames."""

        def in_full(top: str) -> str:
            # The packages under a namespace, such as google.protobuf, need more than their first part.
            names = (blame.missing_module, *reversed(blame.modules))
            known = (name for name in names if name.startswith(f"{top}.") and self.matrix.modules.owner(name))
            return next(known, top)

        provider, caller = in_full(blame.provider), in_full(blame.caller)
        if named := hit.groups.get("provider", ""):
            provider = named if self.matrix.modules.owner(named) else named.lower().replace("-", "_")
            # A library that complains of another's version is the caller, though the exception arose in it.
            if not blame.missing_module and blame.provider not in ("", provider):
                caller = in_full(blame.provider)
        # Where the exception arose in a package that the signature names itself, the other party is meant.
        if "{provider}" in hit.signature.packages and set(self._distributions(provider)) & {
            *hit.signature.packages
        }:
            provider, caller = caller, ""
        owners = ((name, self.matrix.modules.owner(name)) for name in (blame.provider, blame.caller))
        extension = next((name for name, owner in owners if owner and owner.is_extension), "")
        if self._distributions(caller) == self._distributions(provider) != ():
            caller = ""
        return {
            "caller": hit.groups.get("caller") or caller,
            "provider": provider,
            "extension": hit.groups.get("extension") or extension,
        }

    def _distributions(self, module: str) -> tuple[str, ...]:
        """Return the distributions that may hold a module, or the one of them whose version the log gives."""
        owner = self.matrix.modules.owner(module)
        names = owner.distributions if owner else ()
        return tuple(name for name in names if name in self.facts.versions) or names

    def _movable(self, distributions: Sequence[str]) -> str:
        """Return the distribution if there is just one, unless pip would compile it or take a wrong build."""
        if len(distributions) != 1:
            return ""
        name = distributions[0]
        package = self.matrix.catalog.package(name)
        return "" if name == TORCH or package.column or package.source_build == "never" else name

    def _from_matrix(self, hit: Hit, finding: Finding) -> str:
        """Return what the matrix can add to a signature's fix."""
        gpu = self.facts.gpu
        if release := self.matrix.zluda.calls.get(hit.groups.get("call", "")):
            return f"ZLUDA has {hit.groups['call']} from release {release}."
        if finding.id == finding_ids.GPU_UNSUPPORTED:
            override = self.matrix.gpus.hsa_override(gpu) if gpu and self.facts.os != "windows" else None
            return (
                f"For the {gpu.name}, set HSA_OVERRIDE_GFX_VERSION={override[1]}." if gpu and override else ""
            )
        command = pin_command(finding.packages[0], self.facts, self.matrix) if finding.packages else ""
        return command and f"For torch {self.facts.versions[TORCH]}: `{command}`."

"""Requirements that the matrix adds to those in a package's own metadata."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.values import Struct, replace


class MatrixConstraint(Struct, frozen=True):
    """A requirement of the package `parent` on another package, from a rule, a build or a stack's cell."""

    parent: str
    requirement: Requirement
    added: bool
    """Whether the required package must be installed. If not, its version is bounded only if it is."""
    fault: FindingId
    message: str
    is_pin: bool = False
    """Whether this is just what the parent was built and tested with, as opposed to a known limit."""
    partial: bool = False
    """Whether the parent still imports when the constraint is broken, which makes that a warning."""
    beside: str = ""
    """A third package that must be installed for the constraint to apply."""

    def finding(self, situation: str) -> Finding:
        """Return the error for breaking this constraint. `situation` says how, as in `numpy is 2.1.0`."""
        name = self.requirement.name
        fix = f"Use {self.requirement}, or another version of {self.parent}."
        return Finding(self.fault, "error", (self.parent, name), f"{self.message}; {situation}", fix)

    def missing(self) -> Finding:
        """Return the finding for an environment that lacks the required package."""
        finding = self.finding("it is missing")
        return replace(finding, severity="warning") if self.partial else finding

    def judge(self, version: Version) -> Finding | None:
        """Return a finding if this version of the required package breaks the constraint."""
        specifier = self.requirement.specifier
        if specifier.contains(version, prereleases=True):
            return None
        finding = self.finding(f"{self.requirement.name} is {version}")
        return (
            replace(finding, severity="warning")
            if self.partial or self._is_close_to_pin(version)
            else finding
        )

    def _is_close_to_pin(self, version: Version) -> bool:
        """Return whether a version is so close to the pin that it deserves only a warning.

        That holds for another patch release, and for a later CUDA library of the same major, as on Colab.
        """
        pins = [clause.version for clause in self.requirement.specifier if clause.operator in ("==", "~=")]
        if not (self.is_pin and pins):
            return False
        pin = Version(pins[0].removesuffix(".*"))
        is_later = self.fault == finding_ids.CUDA_MISMATCH and version.major == pin.major and version > pin
        return is_later or (version.major, version.minor) == (pin.major, pin.minor)

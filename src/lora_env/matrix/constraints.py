"""What one package needs of another beyond its metadata."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.values import Struct, replace


class MatrixConstraint(Struct, frozen=True):
    parent: str
    requirement: Requirement
    added: bool
    """The other package must be there; otherwise it is only bounded if it is."""
    fault: FindingId
    message: str
    is_pin: bool = False
    """It is what the parent was built and tested with, rather than a known limit."""
    partial: bool = False
    """The parent still imports without it."""
    beside: str = ""
    """It holds only where this package is there too."""

    def finding(self, found: str) -> Finding:
        name = self.requirement.name
        fix = f"Use {self.requirement}, or another version of {self.parent}."
        return Finding(self.fault, "error", (self.parent, name), f"{self.message}; {found}", fix)

    def missing(self) -> Finding:
        finding = self.finding("it is missing")
        return replace(finding, severity="warning") if self.partial else finding

    def judge(self, found: Version) -> Finding | None:
        specifier = self.requirement.specifier
        if specifier.contains(found, prereleases=True):
            return None
        finding = self.finding(f"{self.requirement.name} is {found}")
        return replace(finding, severity="warning") if self.partial or self._tolerates(found) else finding

    def _tolerates(self, found: Version) -> bool:
        """Another patch release will do, and so will a later CUDA library of the same major, as on Colab."""
        pins = [clause.version for clause in self.requirement.specifier if clause.operator in ("==", "~=")]
        if not (self.is_pin and pins):
            return False
        pin = Version(pins[0].removesuffix(".*"))
        is_later = self.fault == finding_ids.CUDA_MISMATCH and found.major == pin.major and found > pin
        return is_later or (found.major, found.minor) == (pin.major, pin.minor)

"""Report the packages that the user added to a venv, and any conflict between them and the lock."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env import finding_ids
from lora_env.environment.venvs import Installed
from lora_env.findings import Finding
from lora_env.install.plan import OURSELVES
from lora_env.install.selection import LockMatch
from lora_env.values import replace

_HOW_TO_REMOVE = "It was added by hand; `lora-env sync --exact` removes it."
_HOW_TO_MOVE_OUT = "lora-env may stop working in this venv. If it does, install it into a venv of its own."


def findings_about_added(packages: Sequence[Installed], match: LockMatch) -> list[Finding]:
    """Return a note that lists the added packages, followed by the conflicts that they take part in."""
    added = {package.name: package.version for package in packages}
    if not added:
        return []
    versions = {**match.lock.builds, **added}
    conflicts = [
        finding
        for finding in match.judge.findings(versions, whole=True)
        if added.keys() & set(finding.packages)
    ]
    for package in packages:
        for requirement in package.requires(match.lock.target):
            pair, version = (package.name, requirement.name), versions.get(requirement.name)
            is_reported = any(set(pair) == set(finding.packages) for finding in conflicts)
            if version and not is_reported and not requirement.specifier.contains(version, prereleases=True):
                wanted = f"{requirement.name}{requirement.specifier}"
                message = f"{package.name} {package.version} needs {wanted}, not {version}"
                conflicts.append(Finding(finding_ids.LIBRARY_MISMATCH, "warning", pair, message))
    listed = ", ".join(f"{name} {version}" for name, version in added.items())
    return [
        Finding(finding_ids.ADDED_BY_HAND, "note", tuple(added), f"kept, though not in the lock: {listed}"),
        *map(_with_advice, conflicts),
    ]


def _with_advice(conflict: Finding) -> Finding:
    """Add the way out of a conflict. For lora-env itself that is not `--exact`, which keeps it."""
    advice = _HOW_TO_MOVE_OUT if OURSELVES in conflict.packages else _HOW_TO_REMOVE
    return replace(conflict, fix=f"{conflict.fix} {advice}".strip())

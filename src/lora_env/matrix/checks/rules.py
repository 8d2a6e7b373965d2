"""What a rule means for a version that it applies to: an error, or constraints on other packages."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from lora_env.findings import Finding, Severity
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import TORCH
from lora_env.matrix.rules import Rule
from lora_env.target import Target


def check_rule(matrix: Matrix, target: Target, rule: Rule, version: Version) -> Iterator[Finding]:
    """Yield a finding if the rule calls the version broken or warns of it, or ZLUDA lacks a call it makes."""
    name = rule.when.name
    if rule.broken or rule.caution:
        packages = (name, TORCH) if rule.torch or rule.cuda else (name,)
        severity: Severity = "warning" if rule.partial or rule.caution else "error"
        yield Finding(rule.finding, severity, packages, f"{name} {version} {rule.reason}", rule.fix)
    elif target.zluda and (
        lacking := [call for call in rule.calls if matrix.zluda.lacks(target.zluda, call)]
    ):
        message = f"{name} {version} {rule.reason}, and ZLUDA {target.zluda} lacks {' and '.join(lacking)}"
        yield Finding(rule.finding, "error", (name, "zluda"), message, rule.fix)


def constraints_of_rule(rule: Rule, version: Version) -> Iterator[MatrixConstraint]:
    """Yield a constraint for each of the rule's `needs` and `adds`."""
    name = rule.when.name
    for added, requirements in ((False, rule.needs), (True, rule.adds)):
        for needed in requirements:
            yield MatrixConstraint(
                name,
                needed,
                added=added,
                fault=rule.finding,
                message=f"{name} {version} needs {needed}: it {rule.reason}",
                partial=rule.partial,
                beside=rule.beside,
            )

"""Which build of an extension a stack can have, as far as the extension's file tells."""

from __future__ import annotations

from packaging.version import Version

from lora_env.findings import errors_in
from lora_env.matrix.extensions import SKIPS, Extension
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.extension_fit import ExtensionFit
from lora_env.values import replace


def offer(judge: Judge, stack: Stack, extension: Extension, requested: RootRequirement) -> str:
    """Return in a few words what `lock` can take of an extension in this stack, or "" if it has no build."""
    fit, platform = ExtensionFit(judge, extension, stack.build), judge.target.platform
    if wheels := fit.wheels(requested):
        return str(public(wheels[0].build))
    samples = fit.samples(requested)
    bound = [
        one for one in samples if (binding := extension.binding(one, platform)).torches or binding.flavour
    ]
    published = [one for one in bound if not extension.unrelated_on_pypi and not fit.findings(one)]
    if published:
        return _in_words(extension, published[0], platform) + _evidence(extension, stack)
    if extension.on_mismatch == SKIPS and any(not errors_in(fit.findings(one)) for one in bound):
        return "without its kernels"
    if fit.index(requested):
        return "on PyTorch's index"
    if wheels := replace(fit, trust={wheel.builder for wheel in extension.wheels}).wheels(requested):
        return f"{public(wheels[0].build)} (--trust {wheels[0].builder})"
    is_free = not (bound or extension.wheels) and any(not errors_in(fit.findings(one)) for one in samples[:1])
    return "any" + _evidence(extension, stack) if is_free else ""


def _in_words(extension: Extension, sample: Version, platform: str) -> str:
    """Return the versions of the row that a sample stands for, since the sample may be no real release."""
    rows = [row for row in extension.releases if row.covers(sample, platform)]
    row = max(rows, key=lambda row: (bool(row.wheel), bool(row.facts.torches)))
    return ",".join(sorted(map(str, row.versions), reverse=True)).removeprefix("==") or "any"


def _evidence(extension: Extension, stack: Stack) -> str:
    runs = [run.version for run in extension.runs if run.stack == stack.id]
    return f" (imported {max(runs)})" if runs else ""

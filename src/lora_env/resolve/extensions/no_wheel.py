"""Explain why an extension has no wheel here, and say which stack, Python or builder has one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lora_env import finding_ids
from lora_env.findings import Finding, errors_in
from lora_env.matrix.extensions import RecordedWheel
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge, driver_below
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.extension_fit import ExtensionFit, installable_wheels
from lora_env.target import numbers
from lora_env.values import Struct, replace


class NoWheel(Struct, frozen=True):
    """The refusal for an extension that has recorded wheels, none of which can be locked."""

    fit: ExtensionFit
    requested: RootRequirement
    torch_requested: RootRequirement
    has_sdist: bool

    def finding(self) -> Finding:
        """Return the error, with the ways out in the order of their cost. Compiling comes last."""
        fit, name, target = self.fit, self.fit.extension.name, self.fit.judge.target
        beside = f"torch {fit.torch} on " if fit.torch else ""
        message = (
            f"{name}{self.requested.specifier} has no wheel that may be used for {beside}"
            f"{target.platform} with Python {target.python}"
        )
        if fit.extension.unrelated_on_pypi:
            message += f", and PyPI's {name} {fit.extension.unrelated_on_pypi}"
        pythons = [] if self._nearest(fit, self.requested) else self._other_pythons()
        ways_out = [*self._other_stack_or_version(), *self._other_builders()]
        if pythons:
            ways_out.insert(0, f"It has wheels for Python {', '.join(pythons)}: pass --python.")
        ways_out.append("Or list the address of a wheel." if ways_out else "List the address of a wheel.")
        if self.has_sdist:
            ways_out.append(f"To compile it instead, pass --allow-source-build {name}.")
        finding_id = finding_ids.SOURCE_BUILD if self.has_sdist else finding_ids.NO_WHEEL
        return Finding(
            finding_ids.PYTHON_UNSUPPORTED if pythons else finding_id,
            "error",
            (name, TORCH) if fit.torch else (name,),
            message,
            " ".join(ways_out),
        )

    def _nearest(self, fit: ExtensionFit, requested: RootRequirement) -> tuple[Stack, RecordedWheel] | None:
        """Return the stack nearest to the wanted torch that has a wheel, and that wheel."""
        judge, wanted = fit.judge, fit.torch or self.torch_requested.pin
        releases = sorted({stack.torch for stack in judge.stacks} | ({public(wanted)} if wanted else set()))
        start = releases.index(public(wanted)) if wanted else len(releases)

        assumed = judge.target.driver or judge.matrix.catalog.assumed_driver(judge.target.os)[1]

        def distance(stack: Stack) -> tuple[bool, bool, int, bool, bool]:
            return (
                not self.torch_requested.admits(stack.build),
                bool(assumed and stack.driver and driver_below(assumed, stack.driver)),
                abs(releases.index(stack.torch) - start),
                stack.build != wanted,
                stack.index != PYPI,
            )

        for stack in sorted(judge.stacks, key=distance):
            if not errors_in(judge.about(TORCH, stack.build, stack.build)):
                for wheel in replace(fit, torch=stack.build).wheels(requested):
                    return stack, wheel
        return None

    def _other_stack_or_version(self) -> Iterator[str]:
        name = self.fit.extension.name
        if nearest := self._nearest(self.fit, self.requested) or self._nearest(self.fit, RootRequirement()):
            stack, wheel = nearest
            yield f"The nearest stack with a wheel is torch {stack.build}, with {name} {public(wheel.build)}."

    def _other_builders(self) -> Iterator[str]:
        """Yield a sentence on the builders that the user has not named, with the torch that each serves."""
        fit, target = self.fit, self.fit.judge.target
        wheels = installable_wheels(fit.extension, target.platform, target.python)
        offers = []
        for builder in untrusted_builders(fit, wheels):
            own = _OnlyOneBuilder(fit.judge, fit.extension, fit.torch, (builder,))
            if nearest := self._nearest(own, self.requested):
                offers.append((not self.torch_requested.admits(nearest[0].build), builder, nearest[0].build))
        if offers:
            offers.sort()
            listed = ", ".join(f"{builder} (torch {torch})" for _, builder, torch in offers)
            yield f"Third parties offer one: {listed}. To run such a build, pass --trust {offers[0][1]}."

    def _other_pythons(self) -> list[str]:
        fit, target = self.fit, self.fit.judge.target
        pythons = {python for stack in fit.judge.stacks for python in stack.pythons} - {target.python}
        judges = (
            Judge(fit.judge.matrix, replace(target, python=one)) for one in sorted(pythons, key=numbers)
        )
        return [one.target.python for one in judges if self._nearest(replace(fit, judge=one), self.requested)]


class _OnlyOneBuilder(ExtensionFit, frozen=True):
    """A fit that sees the wheels of the trusted builders alone, and not the makers'."""

    def trusted_wheels(self) -> list[RecordedWheel]:
        return [wheel for wheel in super().trusted_wheels() if wheel.builder in self.trust]


def untrusted_builders(fit: ExtensionFit, wheels: Iterable[RecordedWheel]) -> list[str]:
    """Return the names of those builders of these wheels that would need `--trust`."""
    return sorted({w.builder for w in wheels if not fit.extension.is_trusted(w.builder, fit.trust)})

"""The command `lora-env why`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from packaging.utils import InvalidName, canonicalize_name

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report
from lora_env.errors import UsageError
from lora_env.files import display_path
from lora_env.matrix.flavours import public
from lora_env.operations.steps.ceiling import WhyOutcome
from lora_env.operations.why import WhyRequest, why


def run(arguments: argparse.Namespace, report: Report) -> None:
    try:  # A line that was pasted from a list names its package too.
        name = canonicalize_name(re.split(r"[\[<>=!~;]", arguments.package)[0].strip(), validate=True)
    except InvalidName:
        raise UsageError(f"{arguments.package!r} is not a package's name", "Give the name alone.") from None
    outcome = why(
        WhyRequest(
            workspace=workspace_options(arguments),
            package=name,
            lockfile=arguments.lockfile,
            venv=arguments.venv,
        )
    )
    report.data.update(
        package=name,
        version=str(outcome.package.version),
        lock=display_path(outcome.path),
        asked_by=outcome.asked_by,
        needed_by=[chain[0] for chain in outcome.chains],
        chains=outcome.chains,
        limits=[{"kind": one.kind, "source": one.source, "text": one.text} for one in outcome.limits],
        newest=outcome.newest and str(outcome.newest),
        not_ruled_out=outcome.not_ruled_out and str(outcome.not_ruled_out),
        unknown=outcome.unknown,
    )
    report.result(*_lines(outcome))
    report.add(outcome.findings)


def _lines(outcome: WhyOutcome) -> Iterator[str]:
    package, builds = outcome.package, outcome.lock.builds
    yield f"{package.name} {package.build} is in {display_path(outcome.path)}"
    yield "Needed by:"
    yield from (f"  {reason}" for reason in outcome.asked_by)
    for first, *rest in outcome.chains:
        yield f"  {first} {builds[first]}" + "".join(f", for {name}" for name in rest)
    is_newest = outcome.newest == public(package.version)
    if outcome.newest:
        yield "It is the newest release." if is_newest else f"The newest release is {outcome.newest}."
    if outcome.limits:
        yield "A later one would be held back by:" if is_newest else "Held back by:"
        yield from (f"  {limit.kind:<11}  {limit.text}" for limit in outcome.limits)
    if outcome.not_ruled_out:
        is_own = outcome.lock.inputs.additions
        command = f"lora-env add -U {package.name}" if is_own else f"lora-env lock -P {package.name}"
        yield f"Nothing was found against {outcome.not_ruled_out}, but its imports have not been read."
        yield f"A lock keeps its versions until it is asked to move one: `{command}` tries."
    elif not (outcome.limits or outcome.newest):
        yield "No upper bound on it was found."
    yield from (f"Not known: {what}." for what in outcome.unknown)

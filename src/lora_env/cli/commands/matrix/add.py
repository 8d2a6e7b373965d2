"""`lora-env matrix add`"""

from __future__ import annotations

import argparse
from contextlib import closing

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.cli.commands.matrix.folder import writable_matrix
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.derive.builds import Published, WheelReader
from lora_env.curate.derive.cells import Row
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.curate.derive.plan import Plan
from lora_env.curate.write.adding import Addition, lacking
from lora_env.errors import OutsideError, Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.matrix.flavours import Flavour, parse_flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import pin_of
from lora_env.text import counted
from lora_env.values import Struct


class _Wish(Struct, frozen=True):
    text: str
    versions: SpecifierSet
    flavours: tuple[Flavour, ...]

    def names(self, row: Row) -> bool:
        return row.torch in self.versions and (
            row.flavour in self.flavours if self.flavours else row.index == PYPI
        )


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data.update(stacks=[], files=[])
    if not (arguments.releases or arguments.new or arguments.refresh):
        raise UsageError(
            "nothing is named to add", "Give torch==VERSION, --new or --refresh.", id=finding_ids.BAD_USAGE
        )
    context = Context(arguments, report)
    place = writable_matrix(context, may_be_new=True)
    plan = Plan(place.matrix.folders)
    flavours = _flavours(arguments.flavour, plan)
    if flavours and not (arguments.releases or arguments.new):
        raise UsageError("--refresh reads no index, so --flavour has no use", "Give torch==VERSION or --new.")
    specs = [_wish(text, flavours) for text in arguments.releases]
    addition = Addition(place.matrix, plan, place.folder())
    failure = None
    if specs or arguments.new:
        with (
            context.open_sources(context.settings.index_url) as sources,
            closing(Fetcher(place.matrix, sources)) as fetcher,
        ):
            reader = WheelReader(fetcher, plan, report.progress)
            found = _read_pypi(addition, reader, specs, new=arguments.new)
            everything = [_Wish("", SpecifierSet(), flavours)] if arguments.new else []
            for spec in (*specs, *everything):
                try:
                    _read_flavours(context, addition, reader, spec, found)
                except OutsideError as error:
                    failure = error
                    break
    # A new companion changes the rows of older releases too, but an overlay gets only what was asked for.
    everywhere = arguments.new or arguments.refresh or len(place.matrix.folders) == 1
    addition.work_out_stacks(named=lambda row: any(spec.names(row) for spec in specs), everywhere=everywhere)
    if not arguments.dry_run:
        addition.save()
    _tell(report, addition, dry_run=arguments.dry_run)
    if failure:
        raise failure


def _flavours(names: list[str], plan: Plan) -> tuple[Flavour, ...]:
    flavours: list[Flavour] = []
    for name in names:
        try:
            flavours += plan.named_flavours if name == "all" else [parse_flavour(name.lower())]
        except ValueError as error:
            raise UsageError(f"{name!r} is not a flavour", f"Give `all`, or one: {error}.") from None
    return tuple(dict.fromkeys(flavours))


def _wish(text: str, flavours: tuple[Flavour, ...]) -> _Wish:
    fix = (
        "Give one such as torch==2.9.1. Its companions are found with it, and --new adds their new releases."
    )
    try:
        wanted = requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text!r} is not a release of torch", fix) from None
    if wanted.name != TORCH or not wanted.specifier or wanted.marker or wanted.extras:
        raise UsageError(f"{text!r} is not a release of torch", fix)
    if (pin := pin_of(wanted.specifier)) and pin.local:
        try:
            return _Wish(text, SpecifierSet(f"=={pin.public}"), (parse_flavour(pin.local), *flavours))
        except ValueError as error:
            raise UsageError(f"{text} is not a published build: {error}", "Write its row by hand.") from None
    return _Wish(text, wanted.specifier, flavours)


def _read_pypi(addition: Addition, reader: WheelReader, specs: list[_Wish], *, new: bool) -> list[Published]:
    """The named releases are read even if `builds/` has them. Returns their wheels."""
    oldest, matrix = reader.plan.oldest_stack, addition.matrix
    named = [one for one in reader.on_pypi(TORCH) if any(one.version in spec.versions for spec in specs)]
    for spec in specs:
        versions = [one.version for one in named if one.version in spec.versions]
        if (versions and max(versions) < oldest) or (not versions and not spec.flavours):
            known = sorted({one.version for one in reader.on_pypi(TORCH) if one.version >= oldest})
            there = f"It has {known[0]} to {known[-1]}; " if known else ""
            message = (
                f"PyPI has no wheel of {spec.text}" if not versions else f"stacks begin at torch {oldest}"
            )
            raise _no_release(message, f"{there}pre-releases and yanked releases get no row.")
    packages = [package for package in reader.plan.readers if new or package != TORCH]
    missing = [one for package in packages for one in lacking(matrix, reader, package)]
    addition.add_builds(reader.read_all([*named, *missing]))
    return named


def _read_flavours(
    context: Context, addition: Addition, reader: WheelReader, spec: _Wish, on_pypi: list[Published]
) -> None:
    builds = reader.read_all(one for one in on_pypi if one.version in spec.versions)
    is_found = not (spec.flavours and spec.text) or any(build.flavour in spec.flavours for build in builds)
    for flavour in dict.fromkeys(spec.flavours):
        name = reader.plan.index_of(flavour)
        index = FlavourIndex(addition.matrix, reader, flavour, name, context.arguments.hash_missing)
        try:
            torches = index.torches(lambda one: public(one.version) in spec.versions)
        except OutsideError as error:
            if not any(build.flavour == flavour for build in builds):
                raise
            message = f"only PyPI's {flavour} build was read, and not the other platforms': {error}"
            addition.findings.append(
                Finding(finding_ids.NETWORK, "warning", (), message, error.findings[0].fix)
            )
            continue
        addition.add_records(index.read(torches))
        addition.findings += index.findings
        is_found |= bool(torches)
    if not is_found:
        names = " or ".join(map(reader.plan.index_of, spec.flavours))
        raise _no_release(f"{names} has no wheel of {spec.text}", "Check the version and the flavour.")


def _no_release(message: str, fix: str) -> Refusal:
    return Refusal([Finding(finding_ids.NO_RELEASE, "error", (TORCH,), message, fix[:1].upper() + fix[1:])])


def _tell(report: Report, addition: Addition, *, dry_run: bool) -> None:
    read: dict[str, set[Version]] = {}
    for build in addition.builds:
        read.setdefault(build.package, set()).add(build.version)
    report.say(*(f"Read {name} {', '.join(map(str, sorted(versions)))}" for name, versions in read.items()))
    if addition.records:
        report.say(f"Recorded {counted(sum(len(record.files) for record in addition.records), 'wheel')}")
    for change in addition.changes:
        stack = change.stack
        cells = [
            f"{key} {stack.cells[key].versions or 'unavailable'}" for key in change.keys if key in stack.cells
        ]
        what = [*cells, *(key for key in change.keys if key not in stack.cells)]
        report.say(f"{change.verb.capitalize()} {stack.id}{': ' if what else ''}{', '.join(what)}")
        report.data["stacks"].append(
            {"id": stack.id, "change": change.verb, "keys": change.keys, "path": display_path(change.path)}
        )
    files = report.data["files"] = list(map(display_path, addition.changed_files))
    report.add(addition.findings)
    if not files:
        report.say("The matrix is up to date; nothing changed.")
    else:
        verb = "Would write" if dry_run else "Wrote"
        report.say(f"{verb} {counted(len(files), 'file')} in {display_path(addition.folder)}.")

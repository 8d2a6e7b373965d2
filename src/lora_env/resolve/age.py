"""Work out the date for `--exclude-newer`, and report on requirement lists that are old."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, timedelta
from functools import partial

from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.index.releases import Release
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.solve import Solution

_OLD = timedelta(days=548)
"""A list counts as old if its newest pin is older than this, which is a year and a half."""
_FEWEST_PINS = 3


def dated_pins(
    requirements: Mapping[str, RootRequirement], finder: Finder, direct: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the upload time of each pinned release, with its name and version as text.

    A stack's index gives no upload times, so PyPI's are used for the stack's packages.
    """

    def releases(name: str) -> Iterable[Release]:
        if finder.judge.matrix.governs(name):
            return [] if finder.inputs.wanted.no_index else finder.fetcher.releases(PYPI, name)
        return (release for _, release in finder.releases(name))

    pins = {
        name: public(pin)
        for name, requested in requirements.items()
        if requested.required and (pin := requested.pin) and name not in direct
    }
    for name in pins:
        finder.fetcher.prefetch(partial(releases, name))
    for name, pin in pins.items():
        for release in releases(name):
            if release.version == pin and release.uploaded:
                yield release.uploaded, f"{name} {pin}"
                break


def automatic_cutoff(pins: list[tuple[str, str]]) -> tuple[str, Finding]:
    """Return the cut-off for `--exclude-newer auto`, and a note on it. `pins` is sorted oldest first."""
    if not pins:
        raise UsageError(
            "--exclude-newer auto takes its date from the newest pin, and no pin has a date on this index",
            "Give the date, as in --exclude-newer 2024-01-27.",
        )
    day, pin = pins[-1][0][:10], pins[-1][1]
    message = f"releases after {day}, the day of the list's newest pin ({pin}), are left out"
    return f"{day}T23:59:59", Finding(finding_ids.EXCLUDE_NEWER, "note", (), message)


def torch_of(cutoff: str, fetcher: Fetcher) -> Version | None:
    """Return the newest torch that existed at the cut-off, or None if the index gives no upload times."""
    dated = [release for release in fetcher.releases(PYPI, TORCH) if release.uploaded]
    if not dated:
        return None
    return max((release.version for release in dated if release.uploaded <= cutoff), default=Version("0"))


def advice(
    requirements: Mapping[str, RootRequirement], finder: Finder, direct: Collection[str]
) -> Iterator[Finding]:
    """Yield a note that suggests `--exclude-newer auto` if all the list's pins are old.

    The stack's pins are not counted, since their dates could need further requests.
    """
    libraries = {
        name: requested for name, requested in requirements.items() if not finder.judge.matrix.governs(name)
    }
    pins, long_ago = [], (date.today() - _OLD).isoformat()
    try:
        for pin in dated_pins(libraries, finder, direct) if len(libraries) >= _FEWEST_PINS else ():
            if pin[0][:10] >= long_ago:
                return
            pins.append(pin)
    except OutsideError:
        return
    if len(pins) >= _FEWEST_PINS:
        message = (
            f"the list's newest pin is from {max(pins)[0][:10]}, "
            "and the packages that it does not pin may have changed too much since then"
        )
        yield Finding(
            finding_ids.OLD_LIST,
            "note",
            (),
            message,
            "Pass --exclude-newer auto to use the releases of that time.",
        )


def exceptions(solution: Solution) -> Iterator[Finding]:
    """Yield findings on the packages that are newer than the cut-off, or whose age is unknown."""
    finder = solution.provider.finder
    releases = {name: one.release for name, one in sorted(solution.chosen.items()) if one.release}
    if late := [name for name, release in releases.items() if finder.is_late(release)]:
        own = [name for name in late if not finder.judge.matrix.catalog.package(name).is_gpu_library]
        message = f"the stack needs these, though newer than {finder.cutoff[:10]}: {', '.join(own or late)}"
        yield Finding(finding_ids.EXCLUDE_NEWER, "note", tuple(late), message)
    undated = [
        name
        for name, release in releases.items()
        if not release.uploaded and not finder.judge.matrix.governs(name)
    ]
    if undated:
        message = f"--exclude-newer cannot apply to {', '.join(undated[:8])}: the index gives no upload times"
        yield Finding(
            finding_ids.EXCLUDE_NEWER, "warning", tuple(undated), message, "Use an index that gives them."
        )

"""The summary of a lock that `lock` and `sync` print, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from lora_env.cli.report import Report
from lora_env.files import display_path
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.prerequisites import prerequisites
from lora_env.matrix.stacks import EVIDENCE
from lora_env.operations.steps.locking import SavedLock
from lora_env.project.python_version import PYTHON_VERSION_FILE
from lora_env.resolve.root_requirements import ADDED
from lora_env.text import counted, size_in_words
from lora_env.values import asdict


def lock_as_json(path: Path, lock: Lock) -> dict[str, object]:
    """Return the JSON keys by which every command describes a lock."""
    unlisted = lock.unlisted.releases if lock.unlisted else {}
    return {
        "path": display_path(path),
        "stack": lock.stack,
        "unlisted": {name: str(version) for name, version in unlisted.items()},
        "flavour": lock.flavour,
        "backend": lock.target.backend,
        "python": lock.target.python,
        "packages": {package.name: str(package.version) for package in lock.packages},
        "holds": [asdict(hold) for hold in lock.holds],
    }


def download_size(packages: Iterable[LockedPackage]) -> str:
    """Return the size of these packages in words, naming those whose size the index does not give."""
    sizes = {package.name: package.files[0].size for package in packages if package.files}
    unknown = [name for name, size in sizes.items() if size is None]
    total = size_in_words(sum(filter(None, sizes.values())))
    if not unknown:
        return total
    if len(unknown) == len(sizes):
        return "unknown: the index gives no sizes"
    names = ", ".join(unknown) if len(unknown) <= 4 else counted(len(unknown), "package")
    return f"{total}, plus {names} (size unknown)"


def report_saved_lock(report: Report, saved: SavedLock) -> None:
    """Print where a lock went, what it holds, what changed, and its findings."""
    lock, rows, changes = saved.lock, dict(_rows(saved)), saved.changes
    verb = "Would write" if saved.is_dry_run else "Kept" if saved.previous == lock else "Wrote"
    report.say(f"{verb} {display_path(saved.path)} ({counted(len(lock.packages), 'package')})")
    report.say(*(f"  {label:<9} {line}" for label, text in rows.items() for line in text.split("\n")))
    if saved.previous:
        report.say("Changes:" if changes else "No package changed.", *(f"  {line}" for line in changes))
    report.add(saved.findings)
    entry = {**lock_as_json(saved.path, lock), "summary": rows, "changes": changes}
    report.data["locks"] = [*report.data.get("locks", ()), entry]


def _rows(saved: SavedLock) -> Iterator[tuple[str, str]]:
    """Yield the summary's labels and texts. The labels are also JSON keys."""
    lock = saved.lock
    yield "from", saved.job.inputs.description
    yield from _project_rows(saved)
    yield "target", str(lock.target)
    if saved.job.resolved.python_is_projects and lock.target.python == saved.job.resolved.target.python:
        yield "python", f"{lock.target.python}, as {PYTHON_VERSION_FILE} says"
    yield "backend", f"{lock.target.backend}: {saved.job.resolved.why_backend}"
    if TORCH in lock.builds:
        judge = Judge(lock.with_its_facts(saved.matrix), lock.target)
        yield "stack", _stack(lock, judge)
        yield "why", saved.why_stack
        yield "evidence", _evidence(lock, judge)
        if driver := _driver(lock, judge):
            yield "driver", driver
    else:
        yield "stack", "none: nothing here needs torch"
    if added := ", ".join(package.name for package in lock.packages if package.needed_by == (ADDED,)):
        yield "added", f"{added}, which trainers expect beside torch (--no-torchvision leaves it out)"
    yield "imports", saved.imports_read
    if lock.holds:
        yield "held", "\n".join(map(lock.in_words, lock.holds))
    yield "download", download_size(lock.packages)


def _project_rows(saved: SavedLock) -> Iterator[tuple[str, str]]:
    """Yield a row for each thing that was taken from the project without a list's asking for it."""
    lock, inputs = saved.lock, saved.job.inputs
    if inputs.implied_project and (project := next((p for p in lock.packages if p.is_project), None)):
        yield "project", f"{project.name} {project.version}, editable (--no-project leaves it out)"
    if extra := inputs.reading.backend_extra:
        yield "extra", f"{extra}, chosen for this target (--no-backend-extra leaves it out)"
    if theirs := inputs.maintainers_lock:
        same = sum(theirs.versions.get(package.name) == package.version for package in lock.packages)
        yield "versions", f"{same} of {len(lock.packages)} are those in {theirs.file}"


def _stack(lock: Lock, judge: Judge) -> str:
    builds = lock.builds
    companions = (
        f"{name} {public(builds[name])}"
        for name, entry in judge.matrix.catalog.packages.items()
        if entry.column and name in builds
    )
    zluda = [f"ZLUDA {lock.zluda.version}"] if lock.zluda else []
    return ", ".join([f"torch {public(builds[TORCH])} ({lock.flavour})", *companions, *zluda])


def _evidence(lock: Lock, judge: Judge) -> str:
    if lock.unlisted:
        return "unlisted: read from the wheels for this lock; not installed, not tried on hardware"
    stack = judge.stack(lock.builds[TORCH])
    if not stack:
        return "none: it is not a known-good stack"
    return f"{stack.evidence}: {EVIDENCE[stack.evidence]} (the stack alone)"


def _driver(lock: Lock, judge: Judge) -> str:
    """Return the driver that the lock needs, or an empty string if the matrix asks for none."""
    torch, hip_sdks = lock.builds[TORCH], lock.zluda.hip_sdks if lock.zluda else ()
    flavour, stack = judge.flavour(TORCH, torch), judge.stack(torch)
    return prerequisites(judge.matrix, lock.target, flavour, stack, hip_sdks).driver

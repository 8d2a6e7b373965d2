"""The operation behind `lora-env explain`."""

from __future__ import annotations

import contextlib
import queue
import threading
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from packaging.specifiers import SpecifierSet

from lora_env.environment.environments import Environment
from lora_env.errors import LoraEnvError, UsageError
from lora_env.logs.explain import Explanation, explain
from lora_env.logs.facts import Facts
from lora_env.logs.places import place_on_this_machine
from lora_env.logs.wording import MissingName
from lora_env.matrix.signatures import load_signatures
from lora_env.matrix.stacks import PYPI
from lora_env.operations.listener import Listener
from lora_env.operations.steps.repair_advice import with_workable_advice
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct, replace

if TYPE_CHECKING:
    from lora_env.resolve.holds.lookup import ReleaseWithName

_SECONDS_FOR_INDEX = 3
_SECONDS_FOR_WHEELS = 40
_USUAL_PLATFORMS = {"linux": "linux-x86_64", "windows": "windows-x86_64", "macos": "macos-arm64"}


class ExplainRequest(Struct, frozen=True, kw_only=True):
    """The log to explain, as a file or as an open stream."""

    workspace: WorkspaceOptions
    log: Path | BinaryIO


def explain_log(request: ExplainRequest, listener: Listener) -> Explanation:
    """Name the cause of a failed run from its log, and the release to install if the index can tell."""
    workspace, log = Workspace(request.workspace), request.log
    matrix = workspace.matrix
    signatures = load_signatures(matrix.folders)
    try:
        with log.open("rb") if isinstance(log, Path) else contextlib.nullcontext(log) as stream:
            explanation = explain(stream, signatures, matrix, place_on_this_machine)
    except OSError as error:
        name = log if isinstance(log, Path) else "standard input"
        reason = "it is a folder" if isinstance(log, Path) and log.is_dir() else error.strerror
        fix = "Give the path of a log, or - to read standard input."
        raise UsageError(f"cannot read {name}: {reason}", fix) from None
    explanation = with_workable_advice(explanation, workspace)
    missing = explanation.missing
    if not (missing and (release := _look_up(missing, explanation.facts, workspace, listener))):
        return explanation
    version = release.nearest_within(_installed_bounds(missing.distribution, explanation.facts, workspace))
    why = "" if version == release.version else f", and {version} the nearest that the other packages accept"
    fix = (
        f"{missing.distribution} {release.version} is the {'first' if release.is_first else 'last'} release "
        f'seen to have {missing}{why}. Run `pip install "{missing.distribution}=={version}"`.'
    )
    cause, *others = explanation.findings
    return replace(explanation, findings=(replace(cause, fix=explanation.place.fit(fix)), *others))


def _installed_bounds(distribution: str, facts: Facts, workspace: Workspace) -> SpecifierSet:
    """Return what the packages of the log's environment ask of a distribution, if it is on this machine."""
    bounds = SpecifierSet()
    with contextlib.suppress(LoraEnvError, OSError):
        if folder := facts.venv or facts.site:
            environment = Environment.at(Path(folder))
            target = workspace.resolve_target(replace(environment.facts, gpus=("cpu",))).target
            for package in environment.installed.values():
                for requirement in package.requires(target):
                    if requirement.name == distribution:
                        bounds &= requirement.specifier
    return bounds


def _look_up(
    missing: MissingName, facts: Facts, workspace: Workspace, listener: Listener
) -> ReleaseWithName | None:
    """Return a release that has the missing name, or None if there is none or the index is too slow to tell.

    The answer is useful without this, so it runs on a thread that is given up on.
    """
    # These load the import reader and httpx, which most logs do without.
    from lora_env.resolve.fetch.fetcher import Fetcher
    from lora_env.resolve.holds.lookup import release_with, usable_files

    has_answered = threading.Event()
    result: queue.SimpleQueue[ReleaseWithName | None] = queue.SimpleQueue()
    name, python = missing.distribution, facts.python
    platforms = [platform for os, platform in _USUAL_PLATFORMS.items() if facts.os in (os, None)]

    def search(fetcher: Fetcher) -> None:
        release = None
        try:
            with contextlib.suppress(LoraEnvError):
                releases = fetcher.releases(PYPI, name)
                has_answered.set()
                listener.progress(f"Looking for the release of {name} that has {missing}")
                files = usable_files(releases, platforms, python)
                release = release_with(fetcher, name, files, missing.module, missing.name)
        finally:
            has_answered.set()
            result.put(release)

    with (
        contextlib.suppress(queue.Empty, LoraEnvError),
        workspace.open_sources(workspace.settings.index_url) as sources,
        contextlib.closing(Fetcher(workspace.matrix, sources)) as fetcher,
    ):
        threading.Thread(target=search, args=[fetcher], daemon=True).start()
        if has_answered.wait(_SECONDS_FOR_INDEX):
            return result.get(timeout=_SECONDS_FOR_WHEELS)
    return None

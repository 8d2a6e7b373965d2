"""Reading what is to be locked for a target: which of the project's lists, and which of its extras."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata, allows_python
from lora_env.distributions.source_trees import BuildFailed
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.judge import Judge
from lora_env.operations.listener import Listener
from lora_env.operations.workspace import Workspace
from lora_env.project.backend_extras import backend_extras
from lora_env.project.choices import alternatives
from lora_env.project.inputs import Inputs
from lora_env.project.own_project import Reading, lines_of_project
from lora_env.resolve.fit import best_list, fit_of
from lora_env.resolve.staleness import inputs_of
from lora_env.target import numbers
from lora_env.values import Struct, replace


class InputReader(Struct, frozen=True):
    """Reads the requirements of one target."""

    workspace: Workspace
    resolved: ResolvedTarget
    listener: Listener

    def read(self, options: InputOptions, existing: Lock | None = None) -> Inputs:
        """Return the inputs that the options stand for.

        While `existing` is fresh, the choices that it was made with stand, so that `lock` keeps a lock which
        `lock --check` accepts, and builds nothing.
        """
        judge = Judge(self.workspace.matrix, self.resolved.target)
        current = self._best_list(options, Reading())
        locked = self._as_locked(options, existing, current) if existing else None
        if existing is None or locked is None:
            return self._with_backend_extra(current)
        if locked.reading.backend_extra:
            still_runs = fit_of(
                Judge(judge.matrix, replace(judge.target, python=existing.target.python)), locked
            ).runs
            return locked if still_runs else self._with_backend_extra(current)
        if locked.digest != current.digest and not locked.reading.literal:  # It is from another of the lists.
            return self._with_backend_extra(current) if judge.target.driver else locked
        if current.offered_extras is not None:
            current = self._with_backend_extra(current)
        if locked.digest == current.digest or not (news := _news(locked, current)):
            return current
        message = f"the existing lock is kept as it is; a new one would take {news}"
        note = Finding(finding_ids.LOCK_KEPT, "note", (), message, "For that, lock again with --upgrade.")
        return replace(locked, findings=(*locked.findings, note))

    def _best_list(self, options: InputOptions, reading: Reading) -> Inputs:
        workspace, target = self.workspace, self.resolved.target
        choices = alternatives(workspace.root, options, workspace.settings, target, workspace.matrix, reading)
        return best_list(Judge(workspace.matrix, target), choices)

    def _as_locked(self, options: InputOptions, lock: Lock, current: Inputs) -> Inputs | None:
        """Return the inputs that the lock was made from, or None if the options no longer give them."""
        if options.no_backend_extra != lock.inputs.options.no_backend_extra:
            return None
        if current.digest == lock.inputs.digest:
            return current
        inputs = inputs_of(lock, self.workspace.root, self.workspace.settings, options)
        return inputs if inputs.digest == lock.inputs.digest else None

    def _with_backend_extra(self, plain: Inputs) -> Inputs:
        """Return the inputs with the project's extra that suits the target best, if it has any for it."""
        target = self.resolved.target
        offered = plain.offered_extras
        if offered is not None and not backend_extras(offered, target.backend):
            return plain
        is_named = bool(lines_of_project(plain.wanted)) and not plain.implied_project
        metadata = self._project_metadata(plain) if is_named else None
        requires = metadata.requires if metadata else ()
        extras = backend_extras(offered or (metadata.extras if metadata else ()), target.backend)
        if not extras:
            return plain
        choices = [self._best_list(plain.recipe, Reading(backend_extra=extra.name)) for extra in extras]
        for judge in self._judges(plain):
            fits = [
                fit_of(judge, inputs, extra.flavour, requires)
                for inputs, extra in zip(choices, extras, strict=True)
            ]
            if max(fits).runs:
                return choices[fits.index(max(fits))]
        # An extra that names no flavour is the one that is meant, so its refusal is the answer.
        if extras[-1].flavour is None:
            return next(inputs for inputs, extra in zip(choices, extras, strict=True) if not extra.flavour)
        names = ", ".join(extra.name for extra in extras)
        message = (
            f"none of the project's extras for {target.backend} ({names}) fits {target}, so none is taken"
        )
        fix = f"If the trainer needs one, `--extra {extras[0].name}` shows what stands in its way."
        warning = Finding(finding_ids.BACKEND_EXTRA, "warning", (), message, fix)
        return replace(plain, findings=(*plain.findings, warning))

    def _judges(self, inputs: Inputs) -> Iterator[Judge]:
        """Yield a judge for each Python that the lock may end up with, in the order of trying."""
        matrix, target = self.workspace.matrix, self.resolved.target
        if not self.resolved.python_is_open:
            yield Judge(matrix, target)
            return
        others = {python for stack in matrix.stacks(target.platform) for python in stack.pythons}
        for python in (target.python, *sorted(others - {target.python}, key=numbers, reverse=True)):
            if allows_python(inputs.wanted.python, python):
                yield Judge(matrix, replace(target, python=python))

    def _project_metadata(self, inputs: Inputs) -> Metadata | None:
        """Read the project, by a build if need be. The resolver reuses the answer, and reports a failure."""
        from lora_env.resolve.fetch.sdists import SourceReader  # It loads httpx.

        if inputs.no_build:
            return None
        with (
            self.workspace.open_sources(inputs.wanted.index_url, inputs.wanted.urls) as sources,
            contextlib.closing(SourceReader(sources, self.listener.progress)) as reader,
            contextlib.suppress(BuildFailed, UsageError),
        ):
            return reader.of_folder(self.workspace.root)[0]
        return None


def _news(locked: Inputs, current: Inputs) -> str:
    """Return, in words, what the current inputs have that the locked ones lack."""
    extra, theirs = current.reading.backend_extra, current.maintainers_lock
    news = (
        current.description if current.description != locked.description else "",
        "the project itself" if current.implied_project else "",
        f"the extra {extra}" if extra else "",
        "torchvision" if current.adds_torchvision and not locked.adds_torchvision else "",
        f"the versions in {theirs.file}" if theirs and theirs.versions else "",
    )
    return " and ".join(filter(None, news))

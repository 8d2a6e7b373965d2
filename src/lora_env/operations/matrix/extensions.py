"""What `matrix add` and `matrix verify` do for the packages in `extensions/`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from lora_env.curate.extensions.installing import install_and_import
from lora_env.curate.extensions.updating import ExtensionUpdate, put_rows
from lora_env.curate.verify.installing import TrialInstall
from lora_env.errors import LoraEnvError
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.operations.listener import Listener
from lora_env.operations.workspace import Workspace
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.values import Struct, replace


class ExtensionRun(Struct, frozen=True, kw_only=True):
    """One install of an extension beside one stack: the version that imported, or why none did."""

    package: str
    stack: str
    version: str = ""
    failure: LoraEnvError | None = None


def split_extensions(
    texts: Sequence[str], matrix: Matrix, *, every: bool
) -> tuple[list[Requirement], list[str]]:
    """Return the requirements on extensions among these arguments, and the other arguments."""
    extensions, others = [], []
    for text in texts:
        try:
            is_extension = (name := requirement(text).name) in matrix.extension_names and not matrix.governs(
                name
            )
        except InvalidRequirement:
            is_extension = False
        if is_extension:
            extensions.append(requirement(text))
        else:
            others.append(text)
    unnamed = matrix.extension_names - {one.name for one in extensions} if every else ()
    return [*extensions, *map(requirement, sorted(unnamed))], others


@contextmanager
def open_updates(
    workspace: Workspace, wanted: Sequence[Requirement], listener: Listener, *, pypi_only: bool
) -> Iterator[list[ExtensionUpdate]]:
    """Open the workspace's indexes for the length of the block, and give an update for each extension."""
    with (
        workspace.open_sources(workspace.settings.index_url) as sources,
        closing(Fetcher(workspace.matrix, sources)) as fetcher,
    ):
        yield [
            ExtensionUpdate(
                fetcher=fetcher,
                extension=extension,
                announce=listener.progress,
                versions=one.specifier or SpecifierSet(),
                pypi_only=pypi_only,
            )
            for one in wanted
            if (extension := workspace.matrix.extension(one.name))
        ]


def try_extension(trial: TrialInstall, wanted: Requirement, folder: Path, listener: Listener) -> ExtensionRun:
    """Install and import an extension beside the trial's stack, and record a success in its file."""
    extension, stack = trial.matrix.extension(wanted.name), trial.stack
    assert extension
    listener.progress(f"Installing {wanted} on {stack.id} with Python {trial.python}")
    try:
        row = install_and_import(trial, extension, str(wanted))
    except LoraEnvError as error:
        error.findings = tuple(replace(one, message=f"{stack.id}: {one.message}") for one in error.findings)
        return ExtensionRun(package=wanted.name, stack=stack.id, failure=error)
    put_rows(folder, wanted.name, "run", [row], "stack", "version", "python")
    return ExtensionRun(package=wanted.name, stack=stack.id, version=row["version"])

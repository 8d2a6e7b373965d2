"""`lora-env matrix site` writes a static web page that tells which stacks fit a GPU."""

from __future__ import annotations

import os
from pathlib import Path

from lora_env import finding_ids
from lora_env.curate.site.data import page_data
from lora_env.curate.site.extensions import extension_tables
from lora_env.curate.site.page import GENERATOR, page
from lora_env.errors import UsageError
from lora_env.files import read_text, write_atomically
from lora_env.findings import Finding
from lora_env.operations.listener import Listener
from lora_env.operations.matrix.filters import Filters, resolve_filters
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct


class SiteRequest(Struct, frozen=True, kw_only=True):
    """Where to write the page, and which targets it covers."""

    workspace: WorkspaceOptions
    filters: Filters
    folder: Path


class SiteOutcome(Struct, frozen=True, kw_only=True):
    """The page that was written, or the finding that says that no stack passes the filters."""

    path: Path | None = None
    stack_count: int = 0
    size: int = 0
    """In bytes."""
    findings: tuple[Finding, ...] = ()


def write_site(request: SiteRequest, listener: Listener) -> SiteOutcome:
    """Write `index.html` into the requested folder. A page that lora-env did not write is never replaced."""
    path = request.folder / "index.html"
    if request.folder.is_file():
        raise UsageError(f"{request.folder} is a file", "Give the folder to write index.html into.")
    if path.exists() and GENERATOR not in read_text(path):
        raise UsageError(f"{path} was not written by lora-env", "Give another folder, or remove that file.")
    matrix = Workspace(request.workspace).matrix
    scope = resolve_filters(request.filters, matrix, mixed_vendors=True)
    data = page_data(matrix, scope, listener.progress, _repository())
    if not data["stacks"]:
        message = "no stack fits all of that"
        return SiteOutcome(findings=(Finding(finding_ids.NO_STACK, "error", (), message, "Drop a filter."),))
    content = page(data, extension_tables(matrix)).encode()
    write_atomically(path, content)
    return SiteOutcome(path=path, stack_count=len(data["stacks"]), size=len(content))


def _repository() -> str:
    """Return the address of the repository that GitHub Actions builds the page from, or an empty string."""
    server, name = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    return f"{server}/{name}" if server and name else ""

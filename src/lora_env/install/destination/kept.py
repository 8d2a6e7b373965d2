"""Keep what a change of packages displaces, and tell the user where it is."""

from __future__ import annotations

import os
from pathlib import Path

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.text import first_few
from lora_env.trees import copy_link, free_path, is_link, link_or_copy
from lora_env.values import Struct, field
from lora_env.windows_files import patiently, usual_form

KEPT_FOLDER = "lora-env-kept"


class Kept(Struct):
    """The links, files and edits that one change has put into the folder `lora-env-kept`."""

    parent: Path
    """The folder is made in this one, when it is first needed."""
    _displaced: list[str] = field(default_factory=list)
    _edits: list[str] = field(default_factory=list)

    def keep(self, source: Path, name: Path, *, is_edit: bool = False) -> None:
        """Keep the file or link at `source`, whose place was `name` in `parent`. Nothing is overwritten."""
        path = free_path(self.parent, KEPT_FOLDER / name)
        shown = name.as_posix().rpartition("-packages/")[2]
        if is_link(source):
            target = Path(os.path.normpath(usual_form((self.parent / name).parent / source.readlink())))
            shown += f" (a link to {target})"
            try:
                copy_link(source, path, target)  # A relative link would lead nowhere from its new place.
            except OSError:
                source.rename(path)  # Windows lets a user move some links that it does not let them make.
        elif source.is_file():
            link_or_copy(source, path)
        else:
            patiently(source.rename, path)
        if path != self.parent / KEPT_FOLDER / name:
            shown += f" (as {path.relative_to(self.parent).as_posix()})"
        (self._edits if is_edit else self._displaced).append(shown)

    def findings(self) -> list[Finding]:
        """Return a warning about the displaced files and links, and one about the edits, if there are any."""
        folder, findings = usual_form(self.parent / KEPT_FOLDER), []
        if self._displaced:
            message = f"set aside, since packages have changed in their place: {first_few(self._displaced)}"
            fix = f"They are in {folder}. Nothing that a link leads to was changed."
            findings.append(Finding(finding_ids.FILES_MOVED, "warning", (), message, fix))
        if self._edits:
            message = (
                f"these files had been edited, and are now replaced or removed: {first_few(self._edits)}"
            )
            fix = f"The edited versions are saved in {folder}."
            findings.append(Finding(finding_ids.EDITS_SAVED, "warning", (), message, fix))
        return findings

"""This module gathers the versions and the machine that a log mentions, and asks the judge about them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lora_env import finding_ids
from lora_env.findings import Finding, errors_in
from lora_env.logs.matches import Hit
from lora_env.matrix.flavours import flavour_in
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import ANY_VERSION, PYPI
from lora_env.target import Gpu, Target
from lora_env.values import Struct, field

_ABOUT_THE_BUILD = (
    finding_ids.CPU_BUILD,
    finding_ids.CUDA_MISMATCH,
    finding_ids.GPU_UNSUPPORTED,
    finding_ids.DRIVER_TOO_OLD,
)
_MOST_NAME_WORDS = 7


class Facts(Struct):
    """What a log says of its environment. Whatever it does not mention is None."""

    versions: dict[str, Version] = field(default_factory=dict)
    os: str | None = None
    python: str | None = None
    driver: str | None = None
    gpu: Gpu | None = None
    backend: str | None = None
    venv: str | None = None
    """The folder of the Python environment, which may also be a conda environment or a portable Python."""
    is_whole_python: bool = False
    """Whether that folder is a whole Python and no venv, and so has python.exe at its top."""
    site: str | None = None
    """The folder of the installed packages, if they are those of the system's own Python."""
    is_notebook: bool = False
    building: str | None = None
    """The distribution that an installer was last building from source."""

    def as_json(self) -> dict[str, object]:
        return {
            "os": self.os,
            "python": self.python,
            "gpu": self.gpu.name if self.gpu else None,
            "driver": self.driver,
            "venv": self.venv,
            "packages": {name: str(version) for name, version in sorted(self.versions.items())},
        }

    def note_version(self, name: str, text: str) -> None:
        """Record a package's version. A bare version does not replace the same one with a label."""
        try:
            version = Version(text)
        except InvalidVersion:
            return
        name = canonicalize_name(name)
        known = self.versions.get(name)
        if not (known and known.public == str(version)):
            self.versions[name] = version


def _gpu_named_in(text: str, matrix: Matrix) -> Gpu | None:
    """Return the GPU whose name starts `text`, or None.

    A tidied log does not show where a name ends, so the longest name that the table knows is taken.
    """
    words = text.split()[:_MOST_NAME_WORDS]
    names = (" ".join(words[:count]) for count in range(len(words), 0, -1))
    return next(filter(None, map(matrix.gpus.match, names)), None)


def facts_in(hits: Sequence[Hit], matrix: Matrix) -> Facts:
    """Return the facts in the hits' groups. The last mention wins, since installers replace packages."""
    facts = Facts()
    names: dict[str, None] = {}
    whole_pythons: set[str] = set()
    for hit in sorted(hits, key=lambda hit: hit.start):
        facts.os = hit.signature.os or facts.os
        for group, text in hit.groups.items():
            if text and group == "version" and hit.groups.get("package"):
                facts.note_version(hit.groups["package"], text)
            elif text and group.startswith("version_"):
                facts.note_version(group.removeprefix("version_"), text)
            elif text and group == "gpu":
                names[text] = None
            elif text and group in ("venv", "site"):
                setattr(facts, group, text)
            elif text and group == "whole_python":
                whole_pythons.add(text)
            elif text and group == "notebook":
                facts.is_notebook = True
            elif text and group == "building":
                facts.building = canonicalize_name(text)
            elif text and group == "backend" and text.lower() in matrix.catalog.backends:
                facts.backend = text.lower()
            elif group in ("python", "driver") and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){1,3}", text):
                setattr(facts, group, text)
    facts.is_whole_python = (facts.venv or "").endswith(tuple(whole_pythons))
    gpus = [gpu for name in list(names)[-20:] if (gpu := _gpu_named_in(name, matrix))]
    # With two kinds of GPU there is no telling which one was in use.
    if len({gpu.arch for gpu in gpus}) == 1:
        facts.gpu = max(gpus, key=lambda gpu: gpu.name != gpu.arch)
    return facts


def judges_of(facts: Facts, matrix: Matrix) -> list[Judge]:
    """Return a judge for each OS that the log leaves possible."""
    torch = facts.versions.get(TORCH)
    flavour = flavour_in(torch.local) if torch else None
    judges = []
    for os in [facts.os] if facts.os else ["linux", "windows"]:
        backends = {name: backend for name, backend in matrix.catalog.backends.items() if os in backend.os}
        by_gpu = [name for name in backends if facts.gpu and backends[name].vendor == facts.gpu.vendor]
        by_build = [
            name for name in by_gpu or backends if flavour and backends[name].family == flavour.family
        ]
        target = Target(
            os=os,
            arch="arm64" if os == "macos" else "x86_64",
            python=facts.python or "",
            backend=facts.backend or (by_build or by_gpu or list(backends))[0],
            gpus=(facts.gpu,) if facts.gpu else (),
            driver=facts.driver,
        )
        judges.append(Judge(matrix, target))
    return judges


def _is_backed_by_log(finding: Finding, facts: Facts) -> bool:
    """Return whether the log really shows what a finding of the judge rests on.

    The judge takes a bare version for PyPI's build, but logs often just leave the label out.
    """
    if finding.id == finding_ids.PYTHON_UNSUPPORTED:
        return facts.python is not None
    labelled = {name for name, version in facts.versions.items() if version.local}
    if finding.id in _ABOUT_THE_BUILD:
        return labelled.issuperset(finding.packages)
    return finding.id != finding_ids.BITSANDBYTES_BINARY or TORCH in labelled


def judge_findings(facts: Facts, matrix: Matrix) -> list[Finding]:
    """Return the judge's errors that hold whatever the log leaves unsaid, such as its OS."""
    if not facts.versions:
        return []
    first, *others = (errors_in(judge.findings(facts.versions)) for judge in judges_of(facts, matrix))
    for other in others:
        also = {(finding.id, finding.packages) for finding in other}
        first = [finding for finding in first if (finding.id, finding.packages) in also]
    return [finding for finding in first if _is_backed_by_log(finding, facts)]


def pin_command(package: str, facts: Facts, matrix: Matrix) -> str:
    """Return a pip command for the build of `package` that fits the log's torch, or an empty string."""
    torch, column = facts.versions.get(TORCH), matrix.catalog.package(package).column
    if not (torch and torch.local and column and facts.os):
        return ""
    stack = judges_of(facts, matrix)[0].stack(torch)
    cell = stack.cells[column] if stack else None
    if cell is None or cell.unavailable or str(cell.versions) in ("", ANY_VERSION):
        return ""
    command = f'pip install --force-reinstall --no-deps "{cell.package}{cell.versions}"'
    if cell.index == PYPI:
        return command
    name, _, folder = cell.index.partition("/")
    return f"{command} --index-url {matrix.catalog.indexes[name].url}/{folder}".rstrip("/")

"""This module reads package lists as people paste them, whole or in part.

It understands the output of `pip freeze`, `pip list`, `conda list` and torch's `collect_env`.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lora_env import finding_ids
from lora_env.environment.inventory import Inventory
from lora_env.findings import Finding
from lora_env.matrix.flavours import flavour_in, labelled, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.platforms import marker_environment
from lora_env.target import TargetSpec
from lora_env.values import Struct

_NAME = r"(?P<name>[A-Za-z][\w.-]{0,80}?)"
_VERSION = r"(?P<version>\d[\w.+!]{0,80})"
_LINE_FORMATS = [
    re.compile(form)
    for form in (
        rf"(?<![\w.-]){_NAME}(?:\[[\w,. -]{{0,80}}\])? ?===? ?{_VERSION}",
        rf"[/\\]{_NAME}-{_VERSION}-(?:\d\w{{0,9}}-)?(?:cp|py)\d[\w.-]{{1,160}}\.whl",
        rf'"name": ?"{_NAME}", ?"version": ?"{_VERSION}"',
        rf"^{_NAME}={_VERSION}=(?P<build>\S{{1,80}})$",
        rf"^{_NAME}(?:[ .][Vv]ersion)?:? {_VERSION}"
        rf"(?: (?P<build>[\w.]{{1,80}})(?: \S{{1,200}})?| \S.{{0,300}})?$",
    )
]
_DECORATION = re.compile(r"\x1b\[[\d;]{0,20}m|^[ >*+`-]{1,12}|\[(?:pip3?|conda|[+!])\]|`|(?:^|\s)#.*")
_LONGEST_LINE = 200_000
FOREIGN = "conda"
"""This label marks a build that is known not to be PyPI's, when nothing says which build it is."""


class _Entry(Struct, frozen=True):
    """One package that a pasted list mentions."""

    name: str
    version: Version
    conda_build: str = ""


def _clean_lines(text: str) -> Iterator[str]:
    """Yield the lines without colours, table borders or comments, and with each name beside its version."""
    text = re.sub(r"(?m)^Name: (\S+)\nVersion:", r"\1", text)
    text = re.sub(r'(?<=[{,])\s+(?=")', " ", text)
    for match in re.finditer(r"\S.*", text):  # Splitting would make an object of each blank line.
        line = _DECORATION.sub("", re.sub(r"[\s|│┃]+", " ", unquote(match[0][:_LONGEST_LINE]))).strip()
        if line.startswith("Successfully installed "):
            yield from ("==".join(word.rsplit("-", 1)) for word in line.split()[2:])
        elif line:
            yield line


def _entries(text: str, facts: TargetSpec) -> Iterator[_Entry]:
    """Yield the packages in the text, except those whose marker excludes the OS or Python in `facts`."""
    for line in _clean_lines(text):
        line, _, marker = line.partition(";")
        if marker and not _applies(marker.strip(" \\"), facts):
            continue
        matches = next(
            (
                all_matches
                for line_format in _LINE_FORMATS
                if (all_matches := list(line_format.finditer(line.strip())))
            ),
            [],
        )
        for match in matches:
            build = match.groupdict().get("build") or ""
            with contextlib.suppress(InvalidVersion):
                version = Version(match["version"].rstrip("."))
                yield _Entry(
                    canonicalize_name(match["name"]),
                    version,
                    build if re.search(r"_\d+$|^\d+$|^py\d", build) and not build.startswith("pypi") else "",
                )


def _applies(marker: str, facts: TargetSpec) -> bool:
    """Return whether a marker holds. A marker that cannot be evaluated is taken to hold."""
    try:
        return Marker(marker).evaluate(
            marker_environment(f"{facts.os}-{facts.arch or 'x86_64'}", facts.python)
        )
    except (InvalidMarker, ValueError, KeyError):
        return True


def facts_in(text: str, matrix: Matrix) -> TargetSpec:
    """Return what a pasted list shows of its machine.

    `collect_env` names the OS, Python, driver and GPUs. Other lists can show Windows by packages that exist
    only there.
    """

    def field(pattern: str) -> str:
        match = re.search(pattern, text, re.MULTILINE)
        return match[1].strip() if match else ""

    system = field(r"\bOS: (.{1,100})").lower()
    if "windows" in system or re.search(
        r"(?mi)^\W{0,4}(pywin32|triton.windows|pyreadline3)\b[^;\n]*$|win_amd64", text
    ):
        os = "windows"
    else:
        os = "macos" if "macos" in system else "linux" if system else ""
    names = re.findall(r"\bGPU \d{1,2}: ([^\n(]{1,100})", text) or [
        field(r"GPU models and configuration: (.{1,100})")
    ]
    gpus = [gpu for name in names if (gpu := matrix.gpus.match(re.sub(r" \(gfx.*", "", name)))]
    return TargetSpec(
        os=os,
        arch=field(r"\bOS: .{0,100}\((x86_64|aarch64|arm64)\)"),
        python=field(r"Python version: (3\.\d{1,2})") or field(r"^python[ =]+(3\.\d{1,2})"),
        driver=field(r"Nvidia driver version: (\d{3}[\d.]{0,8}\d)"),
        gpus=tuple(dict.fromkeys(gpu.name for gpu in gpus if gpu.vendor == gpus[0].vendor)),
    )


def _conda_label(build: str) -> str:
    """Return the version label for a conda build string.

    Such strings look like `py3.10_cuda11.8_cudnn8_0`, `cuda126_py312_0`, `py310_cu118` or
    `cpu_mkl_py311_100`.
    """
    if cuda := re.search(r"cu(?:da)?(\d{2})\.?(\d)", build):
        return f"cu{cuda[1]}{cuda[2]}.{FOREIGN}"
    return f"cpu.{FOREIGN}" if "cpu" in build else FOREIGN


def read_paste(text: str, facts: TargetSpec, matrix: Matrix) -> Inventory:
    """Return the packages in a pasted list. Markers are evaluated for the OS and Python in `facts`."""
    inventory = Inventory(borrows_kernels="HSA_OVERRIDE_GFX_VERSION" in text)
    renamed = {entry.conda_name: name for name, entry in matrix.catalog.packages.items() if entry.conda_name}
    versions = inventory.versions
    for entry in _entries(text, facts):
        name, version = renamed.get(entry.name, entry.name), entry.version
        if entry.conda_build and not version.local and matrix.catalog.package(name).reader:
            version = Version(f"{version}+{_conda_label(entry.conda_build)}")
        first = versions.setdefault(name, version)
        if public(first) == public(version):
            versions[name] = first if first.local else version
        elif name in matrix.built_packages or name in matrix.catalog.packages:
            message = f"the list has {name} twice, {first} and {version}; only the first is checked"
            inventory.findings.append(
                Finding(finding_ids.DUPLICATE_INSTALL, "warning", (name,), message, "Uninstall one.")
            )
    _label_builds_not_from_pypi(text, versions, matrix)
    return inventory


def _label_builds_not_from_pypi(text: str, versions: dict[str, Version], matrix: Matrix) -> None:
    """Add a label to each bare version that the rest of the text shows not to be PyPI's build.

    The judge takes a version without a label for PyPI's build, and would report false mismatches.
    """
    catalog, torch = matrix.catalog, versions.get(TORCH)
    if torch is None:
        return
    if not torch.local:
        built = re.search(r"(CUDA|ROCM) used to build PyTorch: (\d+)\.(\d+)", text)
        if built:
            label = f"cu{built[2]}{built[3]}" if built[1] == "CUDA" else f"rocm{built[2]}.{built[3]}"
            torch = Version(f"{torch}+{label}.{FOREIGN}")
        elif re.search(
            r"(?m)^\W{0,8}(mkl.(fft|service)\b|\S+ @ file://\S*(conda-bld|croot|feedstock_root))", text
        ):
            torch = Version(f"{torch}+{FOREIGN}")
    versions[TORCH] = torch
    for name, version in versions.items():
        package = catalog.package(name)
        if version.local or not package.column or not package.reader:
            continue
        if FOREIGN in (torch.local or "") and package.reader == "domain-library":
            versions[name] = (
                labelled(version, flavour_in(torch.local))
                if flavour_in(torch.local)
                else Version(f"{version}+{FOREIGN}")
            )
        elif package.unlabelled_since and version >= Version(package.unlabelled_since):
            flavour = flavour_in(torch.local)
            versions[name] = labelled(
                version, flavour if flavour and flavour.family in ("cuda", "rocm") else None
            )

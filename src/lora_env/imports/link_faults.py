"""The reasons why a binary would not load, in the same words for a wheel and for an installed package."""

from __future__ import annotations

import re

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH
from lora_env.values import Struct


class LinkFault(Struct, frozen=True):
    """The reason why one binary would not load."""

    id: finding_ids.FindingId
    lacking: str
    """The library or the symbol that is not there."""
    problem: str
    """The words that follow the binary's name in a message."""

    def finding(self, name: str, version: str, file: str) -> Finding:
        """Return the error for the binary `file` of a package."""
        fix = f"Install a {name} built for this torch, or remove it." if name != TORCH else "Reinstall torch."
        packages = tuple(dict.fromkeys((name, TORCH)))
        return Finding(self.id, "error", packages, f"{name} {version} ({file}) {self.problem}", fix)


def lacks_library(library: str, catalog: Catalog) -> LinkFault:
    is_for_gpu = catalog.is_library("torch-gpu", library)
    finding_id = finding_ids.CUDA_MISMATCH if is_for_gpu else finding_ids.TORCH_MISMATCH
    return LinkFault(finding_id, library, f"needs {library}, which this torch lacks")


def lacks_runtime(library: str, nobody_has: str) -> LinkFault:
    return LinkFault(finding_ids.CUDA_MISMATCH, library, f"needs {library}, which {nobody_has}")


def lacks_symbols(symbols: list[str]) -> LinkFault:
    first, more = _demangled_name(symbols[0]), f" and {len(symbols) - 1} more" if len(symbols) > 1 else ""
    problem = f"was built for another torch: this one lacks {first}{more}"
    return LinkFault(finding_ids.TORCH_MISMATCH, first, problem)


def _demangled_name(symbol: str) -> str:
    """Return the qualified C++ name inside a mangled symbol, without its arguments."""
    if symbol.startswith("?"):
        return "::".join(reversed(symbol.lstrip("?").partition("@@")[0].split("@")))[:120]
    parts, rest = [], re.sub(r"^_Z\D*", "", symbol)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) if symbol.startswith("_Z") and parts else symbol

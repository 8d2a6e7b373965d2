"""x"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider, ResolutionTooDeep

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata, allows_python
from lora_env.distributions.source_trees import BuildFailed
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.direct import DirectPackage
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.root_requirements import ANY, all_of, binds, pin_of
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requires_dist import dependency_in
from lora_env.values import Struct, replace


class SolverRequirement(Struct, frozen=True, kw_only=True):
    name: str
    extra: str = ""
    specifier: SpecifierSet = ANY
    optional: bool = False
    """It bounds the package without asking for it."""
    implied: bool = False
    """It is lora-env's addition, not its parent's dependency."""
    any_age: bool = False
    """Its parent is of the stack, or was let past `--exclude-newer` for the stack's sake."""
    constraint: MatrixConstraint | None = None
    veto: Finding | None = None
    """Nothing meets it. This is how a candidate is turned down once its metadata has been read."""


def requirements_for(name: str, specifier: SpecifierSet, extras: Iterable[str]) -> list[SolverRequirement]:
    return [SolverRequirement(name=name, extra=extra, specifier=specifier) for extra in ("", *sorted(extras))]



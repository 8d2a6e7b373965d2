"""The `[[system]]` rows of an extension: what its wheels need from outside the environment."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from lora_env.matrix.flavours import specifier_of
from lora_env.tables import Table
from lora_env.target import OSES
from lora_env.values import Struct


class SystemPart(Struct, frozen=True, kw_only=True):
    """A library, a program or a header that some releases of a package need on one OS."""

    name: str
    """What the part is called in a message, such as `a C compiler`."""
    versions: SpecifierSet
    os: str
    libraries: tuple[str, ...]
    """The file names of shared libraries, of which any one will do."""
    programs: tuple[str, ...]
    """The names of programs, of which any one will do."""
    variable: str
    """An environment variable that can name the program instead."""
    python_header: str
    """A header that the environment's Python must have."""
    needed_for: str
    """Completes a sentence that starts with `to`."""
    install: Mapping[str, str]
    """The command that installs the part, by the program that runs it. `{python}` stands for `3.12`."""


def read_system_part(row: Table) -> SystemPart:
    row.only(
        *("name", "versions", "os", "libraries", "programs", "variable", "python-header"),
        *("needed-for", "install", "source"),
    )
    row.text("source")
    if not any(row.data.get(key) for key in ("libraries", "programs", "python-header")):
        row.fail_missing("libraries", "a part has `libraries`, `programs` or `python-header`")
    if not (install := row.table("install")).data:
        row.fail_missing("install")
    return SystemPart(
        name=row.text("name"),
        versions=row.parsed("versions", specifier_of, ""),
        os=row.choice("os", OSES),
        libraries=row.texts("libraries"),
        programs=row.texts("programs"),
        variable=row.text("variable", ""),
        python_header=row.text("python-header", ""),
        needed_for=row.text("needed-for"),
        install={program: install.text(program) for program in install.data},
    )

"""This module reads a project's settings from `lora-env.toml`, or `[tool.lora-env]` in `pyproject.toml`."""

from __future__ import annotations

from datetime import date, datetime, timezone
from pathlib import Path

from packaging.utils import canonicalize_name

from lora_env.credentials import expanded
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES, TargetSpec
from lora_env.values import Struct, asdict, field

_TARGET_KEYS = ("gpu", "backend", "os", "arch", "python", "driver", "zluda")
LIST_KEYS = ("requirements", "packages", "preset", "extras", "groups", "override")
Commands = tuple[tuple[str, ...], ...]
"""Commands, each as a list of words."""


class Lists(Struct, frozen=True, kw_only=True):
    """The places from which requirements are read: files, single packages, a preset, extras and groups."""

    requirements: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    preset: str = ""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    override: tuple[str, ...] = ()
    """Lists that win over all of the above, and each over the one before it."""

    @property
    def files(self) -> tuple[str, ...]:
        """Return the requirement files that these name."""
        return (*self.requirements, *self.override)

    def __add__(self, other: Lists) -> Lists:
        return Lists(
            requirements=(*self.requirements, *other.requirements),
            packages=(*self.packages, *other.packages),
            preset=other.preset or self.preset,
            extras=(*self.extras, *other.extras),
            groups=(*self.groups, *other.groups),
            override=(*self.override, *other.override),
        )


class Settings(Struct, frozen=True, kw_only=True):
    """A project's settings. docs/commands.md describes the keys."""

    origin: str = ""
    """The name of the file that was read, or an empty string if there is none."""
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    preset: str = ""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    override: tuple[str, ...] = ()
    project: bool = True
    backend_extra: bool = True
    torchvision: bool = True
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    allow_source_build: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    index_url: str = ""
    pytorch_index_url: str = ""
    matrix: tuple[str, ...] = ()
    venv: str = ".venv"
    import_check: bool = True
    protect: bool | None = None
    """If this is None, a venv stays as protected as it is."""
    start: Commands | None = None
    """The commands that show that the trainer starts. If this is None, a known layout may suggest some."""
    target: TargetSpec = field(default_factory=TargetSpec)
    """The default target."""
    targets: tuple[TargetSpec, ...] = ()
    """The targets of `lock --all`."""
    target_lists: tuple[Lists, ...] = ()
    """The lists that each entry of `targets` adds to the shared ones, in the same order."""


def cutoff(text: str) -> str:
    """Return an `exclude-newer` value as `auto` or as a time in UTC. A date stands for the end of its day."""
    if text == "auto":
        return text
    try:
        moment = datetime.fromisoformat(
            f"{text}T23:59:59" if len(text) == 10 else text.replace("Z", "+00:00")
        )
    except ValueError:
        raise ValueError("it is neither a date such as 2024-01-27 nor `auto`") from None
    return (moment.astimezone(timezone.utc) if moment.tzinfo else moment).isoformat()[:19]


def read_lists(table: Table) -> Lists:
    """Read the keys of a table that name requirements."""
    return Lists(
        requirements=table.texts("requirements"),
        packages=table.texts("packages"),
        preset=table.text("preset", ""),
        extras=table.each("extras", canonicalize_name),
        groups=table.each("groups", canonicalize_name),
        override=table.texts("override"),
    )


def cutoff_in(table: Table) -> str:
    """Return a table's `exclude-newer`, which may be a TOML date or a string, or else an empty string."""
    if isinstance(value := table.data.get("exclude-newer"), date):
        return cutoff(value.isoformat())
    return table.parsed("exclude-newer", cutoff) if value is not None else ""


def start_commands(table: Table) -> Commands:
    """Return a table's `start`. A single list of words counts as one command."""
    value = table.data.get("start", [])
    commands = [value] if isinstance(value, list) and value and isinstance(value[0], str) else value
    if not isinstance(commands, list) or not all(
        isinstance(words, list) and words and all(isinstance(word, str) and word for word in words)
        for words in commands
    ):
        table.fail("start", 'must be a list of commands, such as [["python", "train.py", "--help"]]')
    return tuple(map(tuple, commands))


def _url_in(table: Table, key: str) -> str:
    """Return a URL setting with its environment variables filled in."""
    try:
        return expanded(table.text(key, ""))
    except KeyError as unset:
        table.fail(key, f"uses the variable {unset.args[0]}, which is not set")


def read_target_spec(table: Table) -> TargetSpec:
    """Read the keys of a table that describe a target."""
    return TargetSpec(
        gpus=table.texts("gpu"),
        backend=table.choice("backend", BACKENDS, ""),
        os=table.choice("os", OSES, ""),
        arch=table.text("arch", ""),
        python=table.text("python", ""),
        driver=table.text("driver", ""),
        zluda=table.text("zluda", ""),
    )


def read_targets(table: Table) -> tuple[TargetSpec, ...]:
    """Read the entries of a table's `targets`."""
    return tuple(read_target_spec(row.only(*_TARGET_KEYS, *LIST_KEYS)) for row in table.tables("targets"))


def load_settings(root: Path) -> Settings:
    """Return the settings in `root`, or the defaults. `lora-env.toml` wins over `pyproject.toml`."""
    if (root / "lora-env.toml").exists():
        origin, table = "lora-env.toml", Table.read(root / "lora-env.toml")
    elif (root / "pyproject.toml").exists():
        origin, table = "pyproject.toml", Table.read(root / "pyproject.toml").table("tool").table("lora-env")
    else:
        return Settings()
    table.only(
        *(
            *LIST_KEYS,
            "constraints",
            "project",
            "backend-extra",
            "torchvision",
            "allow-source-build",
            "trust",
            "no-build",
            "exclude-newer",
            "loosen",
        ),
        *(
            "index-url",
            "pytorch-index-url",
            "matrix",
            "venv",
            "import-check",
            "protect",
            "start",
            "targets",
            *_TARGET_KEYS,
        ),
    )
    return Settings(
        origin=origin,
        **asdict(read_lists(table)),
        constraints=table.texts("constraints"),
        no_build=table.flag("no-build"),
        exclude_newer=cutoff_in(table),
        loosen=table.flag("loosen"),
        target_lists=tuple(map(read_lists, table.tables("targets"))),
        project=table.flag("project", True),
        backend_extra=table.flag("backend-extra", True),
        torchvision=table.flag("torchvision", True),
        allow_source_build=table.each("allow-source-build", canonicalize_name),
        trust=table.each("trust", canonicalize_name),
        index_url=_url_in(table, "index-url"),
        pytorch_index_url=_url_in(table, "pytorch-index-url"),
        matrix=table.texts("matrix"),
        venv=table.text("venv", Settings().venv),
        protect=table.flag("protect") if "protect" in table else None,
        import_check=table.flag("import-check", True),
        start=start_commands(table) if "start" in table else None,
        target=read_target_spec(table),
        targets=read_targets(table),
    )

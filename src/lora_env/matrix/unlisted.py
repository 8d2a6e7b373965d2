"""The facts that a lock carries because the matrix lacked them, so that every command judges it alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.builds import Build, read_build
from lora_env.matrix.flavours import public
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import Stack, read_stack
from lora_env.tables import Table
from lora_env.values import Struct, replace


class Unlisted(Struct, frozen=True):
    data: Mapping[str, Any]
    """As the lock has it."""
    stack: Stack | None
    builds: tuple[Build, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unlisted) and self.data == other.data

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def releases(self) -> dict[str, Version]:
        own = {"torch": self.stack.build} if self.stack else {}
        return own | {build.package: build.version for build in self.builds if build.package not in own}

    def told_in(self, findings: list[Finding]) -> list[Finding]:
        """One warning for all of it, in place of those that the listed cells give."""
        releases = self.releases
        names = ", ".join(f"{name} {version}" for name, version in releases.items())
        message = f"the matrix does not list {names}, so only the wheels' own facts vouch for this"
        fix = "Run `lora-env check --run` after `sync`."
        return [
            *(
                f
                for f in findings
                if not (f.id == finding_ids.UNVERIFIED and set(f.packages[:1]) & releases.keys())
            ),
            Finding(finding_ids.UNVERIFIED, "warning", tuple(releases), message, fix),
        ]

    def added_to(self, matrix: Matrix) -> Matrix:
        """What the matrix has come to list since is believed over the lock."""
        stacks = [self.stack] if self.stack else []
        return matrix.with_facts(
            builds=[build for build in self.builds if _lacks(matrix, build)],
            stacks=[new for new in stacks if all(old.id != new.id for old in matrix.stacks(new.platform))],
        )


def _lacks(matrix: Matrix, build: Build) -> bool:
    listed = matrix.builds(build.package).get(build.version, {}).get(build.platform)
    return listed is None or set(listed.pythons) < set(build.pythons)


def read_unlisted(table: Table) -> Unlisted:
    table.only("stack", "build")
    builds = [read_build(row.text("package"), row, "package") for row in table.tables("build")]
    return Unlisted(
        table.data,
        replace(read_stack(table.table("stack")), unlisted=True) if "stack" in table else None,
        tuple(replace(build, unlisted=True) for build in builds),
    )


def unlisted_builds(matrix: Matrix, name: str, version: Version, platform: str) -> list[Build]:
    """Those on which the verdict on a release rests: its platform's, or else the others that speak for it."""
    builds = matrix.builds(name).get(public(version), {})
    return [
        build for build in ([builds[platform]] if platform in builds else builds.values()) if build.unlisted
    ]


def unlisted_in(
    matrix: Matrix, versions: Mapping[str, Version], platform: str, stack: Stack | None
) -> Unlisted | None:
    """What a lock of these versions has to carry."""
    builds: Iterable[Build] = (
        build
        for name in sorted(versions)
        for build in unlisted_builds(matrix, name, versions[name], platform)
    )
    data = {
        "stack": dict(stack.data) if stack and stack.unlisted else None,
        "build": [{"package": build.package, **build.data} for build in builds],
    }
    kept = {key: value for key, value in data.items() if value}
    return read_unlisted(Table(kept, "the unlisted releases")) if kept else None

"""The facts that a lock made with `--allow-unlisted` carries about releases that the matrix lacks.

With these facts, every later command judges the lock as `lock` did, without reading the wheels again.
"""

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
    """The stack and the builds that were read from wheels for one lock."""

    data: Mapping[str, Any]
    """The lock's `unlisted` table, exactly as it is written."""
    stack: Stack | None
    builds: tuple[Build, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unlisted) and self.data == other.data

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def releases(self) -> dict[str, Version]:
        """The version of each package that the matrix does not list."""
        torch = {"torch": self.stack.build} if self.stack else {}
        return torch | {build.package: build.version for build in self.builds if build.package not in torch}

    def with_warning(self, findings: list[Finding]) -> list[Finding]:
        """Return the findings with one warning about all unlisted releases in place of one for each."""
        releases = self.releases
        names = ", ".join(f"{name} {version}" for name, version in releases.items())
        message = f"the matrix does not list {names}, so only the wheels' own facts vouch for this"
        fix = "Run `lora-env check --run` after `sync`."
        kept = [
            finding
            for finding in findings
            if finding.id != finding_ids.UNVERIFIED or releases.keys().isdisjoint(finding.packages[:1])
        ]
        return [*kept, Finding(finding_ids.UNVERIFIED, "warning", tuple(releases), message, fix)]

    def added_to(self, matrix: Matrix) -> Matrix:
        """Return the matrix with these facts added. Where it has since come to list a release, it wins."""
        stacks = [self.stack] if self.stack else []
        return matrix.with_facts(
            builds=[build for build in self.builds if _adds_to_matrix(matrix, build)],
            stacks=[new for new in stacks if all(old.id != new.id for old in matrix.stacks(new.platform))],
        )


def _adds_to_matrix(matrix: Matrix, build: Build) -> bool:
    """Return whether the matrix lacks this build, or lists it for fewer Python versions."""
    listed = matrix.builds(build.package).get(build.version, {}).get(build.platform)
    return listed is None or set(listed.pythons) < set(build.pythons)


def read_unlisted(table: Table) -> Unlisted:
    """Read the `unlisted` table of a lock."""
    table.only("stack", "build")
    builds = [read_build(row.text("package"), row, "package") for row in table.tables("build")]
    return Unlisted(
        table.data,
        replace(read_stack(table.table("stack")), unlisted=True) if "stack" in table else None,
        tuple(replace(build, unlisted=True) for build in builds),
    )


def _unlisted_builds(matrix: Matrix, name: str, version: Version, platform: str) -> list[Build]:
    """Return the unlisted builds that the verdict on a release rests on.

    That is the platform's own build. If the platform has none, the judge goes by the other platforms'.
    """
    builds = matrix.builds(name).get(public(version), {})
    return [
        build for build in ([builds[platform]] if platform in builds else builds.values()) if build.unlisted
    ]


def unlisted_facts(
    matrix: Matrix, versions: Mapping[str, Version], platform: str, stack: Stack | None
) -> Unlisted | None:
    """Return the facts that a lock of these versions must carry, or None if the matrix lists them all."""
    builds: Iterable[Build] = (
        build
        for name in sorted(versions)
        for build in _unlisted_builds(matrix, name, versions[name], platform)
    )
    data = {
        "stack": dict(stack.data) if stack and stack.unlisted else None,
        "build": [{"package": build.package, **build.data} for build in builds],
    }
    kept = {key: value for key, value in data.items() if value}
    return read_unlisted(Table(kept, "the unlisted releases")) if kept else None

"""Read the imports of an installed environment for `check`, and merge them with the other findings."""

from __future__ import annotations

from lora_env.environment.environments import Environment
from lora_env.environment.installed_modules import installed_packages
from lora_env.environment.link_check import LinkCheck
from lora_env.imports.findings import evidence_of, findings_of
from lora_env.imports.links import OwnImports
from lora_env.imports.walk import walk_imports
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH
from lora_env.operations.steps.import_roots import project_roots, roots_without_project
from lora_env.operations.steps.imports_read import ImportsRead
from lora_env.operations.workspace import Workspace
from lora_env.target import Target


def read_installed(
    workspace: Workspace, environment: Environment, target: Target, links: LinkCheck, lock: Lock | None
) -> ImportsRead:
    """Walk the environment's imports, and decide by them how much each broken link matters."""
    installed, matrix = environment.installed, workspace.matrix
    versions = {name: package.version for name, package in installed.items()}
    roots = project_roots(workspace, environment.root, versions, lock) or roots_without_project(
        workspace, versions, lambda name: (other.name for other in installed[name].requires(target))
    )
    listed = set(roots.listed)
    packages = installed_packages(environment, listed, roots.typed)
    # A local project's dependencies are its list.
    for project in {d.name for d in packages.distributions if d.is_trainers} & listed:
        listed.update(other.name for other in installed[project].requires(target))
    walk = walk_imports(packages, roots.code, target, matrix.catalog)

    by_name = {distribution.name: distribution for distribution in packages.distributions}
    for name, faults in links.faults.items():
        if name in by_name and TORCH in by_name and not matrix.governs(name):
            own = OwnImports(by_name[name], walk, target)
            walk.missing.append(own.broken_link(by_name[TORCH], faults, links.libraries_of(name)))
    walk.missing.sort(key=lambda fault: -fault.need)
    evidence = f"from {roots.words}, {evidence_of(walk, packages.unread)}"
    findings = list(findings_of(walk, target, matrix.catalog))
    return ImportsRead(evidence, findings, roots.code, packages, walk)

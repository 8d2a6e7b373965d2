"""Decide which imports a proof makes, and which of them the trainer cannot do without."""

from __future__ import annotations

from lora_env.environment.environments import Environment
from lora_env.environment.installed_modules import installed_packages
from lora_env.environment.probes.attempts import Attempt
from lora_env.files import relative_to
from lora_env.imports.distributions import Distribution, FilesOnDisk
from lora_env.imports.module import ModuleFacts
from lora_env.imports.roots import main_modules
from lora_env.imports.search_path import SearchPath
from lora_env.imports.walk import Need, walk_imports
from lora_env.install.proof.trainer import Trainer
from lora_env.install.selection import LockMatch
from lora_env.lockfile.model import GIT, LOCAL, Lock
from lora_env.resolve.root_requirements import ASKED, IMPORTED
from lora_env.values import Struct, replace


class Needs(Struct, frozen=True, kw_only=True):
    """What the trainer's code and its list ask of an environment."""

    statements: list[Attempt]
    """The statements by which the trainer's needed code enters installed packages."""
    listed: list[Attempt]
    """The import of each listed package's main modules."""
    needed: frozenset[Attempt]
    """The attempts whose failure is an error."""
    patched: frozenset[str]
    """The names and modules that the trainer's code supplies itself, and that the bare statements lack."""
    files: tuple[str, ...]
    """The trainer's files that its start reaches."""
    path: SearchPath


class _NotEntered(Distribution):
    """An installed package whose source is not read, since the proof runs it."""

    def facts(self, path: str, package: str) -> ModuleFacts:
        return ModuleFacts(kind="dynamic")


def _listed_in(lock: Lock) -> set[str]:
    """Return the packages that the list names. A local project's dependencies count as its list."""
    askers = {ASKED, IMPORTED, *(package.name for package in lock.packages if package.source == LOCAL)}
    return {package.name for package in lock.packages if askers.intersection(package.needed_by)}


def needs_of(trainer: Trainer, match: LockMatch, environment: Environment) -> Needs:
    """Read the trainer's own code, and return what to import."""
    code, catalog = trainer.code, match.judge.matrix.catalog
    packages = installed_packages(environment, _listed_in(match.lock), trainer.typed)
    distributions = [
        each if each.is_trainers else _NotEntered(each.name, each.version, each.reading)
        for each in packages.distributions
    ]
    path = SearchPath(distributions)
    walk = walk_imports(replace(packages, distributions=distributions), code, match.judge.target, catalog)

    # A module that is in no package may lie in a folder that the trainer adds to `sys.path`.
    absent = {fault.module.partition(".")[0] for fault in walk.missing if fault.need == Need.NEEDED}
    statements: dict[Attempt, None] = {}
    for statement in walk.needed_imports:
        chain = path.chain(statement.module)
        if chain or statement.module.partition(".")[0] in absent:
            package = chain[-1].distribution.name if chain else ""
            statements[Attempt(statement.module, statement.names, package, is_trainers=True)] = None

    # Code in a folder or a repository may be work in progress, for which no other release can stand in.
    unreleased = {package.name for package in match.lock.packages if package.source in (LOCAL, GIT)}
    needed, listed = set(statements), []
    for distribution in (each for each in distributions if each.name in packages.listed):
        attempts = [Attempt(module, package=distribution.name) for module in main_modules(distribution)]
        listed += attempts
        # Of several top-level modules, nothing says which is meant to be imported.
        is_all_there_is = not code.exists and distribution.name not in unreleased
        if len(attempts) == 1 and (distribution.name in trainer.typed or is_all_there_is):
            needed.update(attempts)
    # A script that may never be run earns a warning for a package that the matrix knows and the lock lacks.
    listed += [
        Attempt(fault.module)
        for fault in walk.missing
        if fault.need == Need.GUESSED and catalog.provider_of(fault.module)
    ]

    own = walk.trainer_modules
    files = {m.distribution.folder / m.path for m in own if isinstance(m.distribution, FilesOnDisk)}
    return Needs(
        statements=list(statements),
        listed=list(dict.fromkeys(listed)),
        needed=frozenset(needed),
        patched=frozenset(name for module in own for name in (module.facts or ModuleFacts()).patches),
        files=tuple(sorted(relative_to(file, code.root) for file in {*code.scripts, *files})),
        path=path,
    )

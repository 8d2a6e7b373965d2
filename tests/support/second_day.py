"""What the tests of `add`, `remove`, `why` and `undo` share: a few packages, and a trainer's checkout."""

import subprocess

from support.driver import Project
from support.installing import lock, need_git, ok, snapshot

LIST = "# The trainer's list.\ncore==1.0  # keep this\nlib\n"
GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")


def publish(index):
    """`logger` 2.0 needs a newer `lib` than `locked_trainer` has, and `picky` an older one."""
    for version in ("1.0", "2.0"):
        index.wheel("core", version)
        index.wheel("plot", version, ["ink"])
    for version in ("0.5", "1.0"):
        index.wheel("lib", version)
    index.wheel("ink", "1.0")
    index.wheel("logger", "1.0", ["lib"])
    index.wheel("logger", "2.0", ["lib>=2"])
    index.wheel("picky", "1.0", ["lib<1"])
    index.wheel("rival", "1.0", ["core>=2"])
    index.wheel("broken", "1.0", files={"broken/__init__.py": "raise RuntimeError('no')\n"})


def locked_trainer(project, index):
    """Lock a small trainer. Then `lib` gets a release that the lock does not have."""
    publish(index)
    lock(project, LIST)
    index.wheel("lib", "2.0")
    project.environment["LORA_ENV_CACHE_DIR"] += "-later"
    return project


def git(project, *words):
    need_git()
    done = subprocess.run([*GIT, *words], cwd=project.root, capture_output=True, text=True, check=True)
    return done.stdout


def commit_all(project):
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "A commit")


def clone_of(maintainer):
    commit_all(maintainer)
    git(maintainer, "clone", "-q", ".", "../a user's clone")
    return Project(maintainer.root.with_name("a user's clone"), dict(maintainer.environment))


def run(project, *words):
    return ok(project.run(*words, "--json"))


def files_of(project):
    """Every file of the project outside its venv and its history."""
    skipped = {".venv", ".git", "history"}
    return {path: data for path, data in snapshot(project.root).items() if skipped.isdisjoint(path.parts)}

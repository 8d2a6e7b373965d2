"""Any sequence of edits, links, commands and kills leaves a working venv, and all that they wrote."""

import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from lora_env.lockfile.format import read_lock
from support.installing import ok, snapshot
from support.killing import killed_at
from support.second_day import LIST, locked_trainer, run

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX's signals and links")
ADDITIONS = ("plot==1.0", "plot==2.0", "ink", "logger>=2", "picky", "rival", "broken", "lib==2.0")
SEEDS = range(int(os.environ.get("USER_SEEDS", "3")))


class User:
    """Somebody who lives with an environment. Each thing that they write has a mark of its own."""

    def __init__(self, project, seed):
        self.project = project
        self.random = random.Random(seed)
        self.marks = []
        self.forks = {}
        self.diary = []

    def mark(self):
        self.marks.append(f"# The user's line {len(self.marks)}.\n")
        return self.marks[-1]

    def package(self):
        """The folder of an installed package that is not a link yet, if there is one."""
        folders = [self.project.venv.site_packages / name for name in sorted(self.project.installed)]
        folders = [folder for folder in folders if folder.is_dir() and not folder.is_symlink()]
        return self.random.choice(folders) if folders else None

    def edit_a_module(self):
        if folder := self.package():
            with (folder / "__init__.py").open("a") as file:
                file.write(self.mark())

    def save_a_file(self):
        folder = self.random.choice([self.project.venv.path, self.package() or self.project.venv.path])
        (folder / f"notes{len(self.marks)}.txt").write_text(self.mark())

    def link_a_fork(self):
        if folder := self.package():
            fork = self.project.root.parent / f"fork {len(self.forks)}"
            shutil.copytree(folder, fork)
            (fork / "mine.py").write_text(self.mark())
            shutil.rmtree(folder)
            folder.symlink_to(fork)
            self.forks[fork] = snapshot(fork)

    def comment_a_list(self):
        path = self.project.root / self.random.choice(["requirements.txt", ".lora-env/requirements.txt"])
        if path.exists():
            path.write_text(self.mark() + path.read_text())

    def command(self):
        choose = self.random.choice
        return choose(
            [
                *(["add", choose(ADDITIONS)] for _ in range(3)),
                ["add", "--project", choose(("core==1.0", "core==2.0", "ink"))],
                ["remove", choose(("plot", "ink", "logger", "picky", "lib"))],
                ["sync", *choose(([], ["--reinstall"], ["--exact"]))],
                ["lock", "--gpu", "cpu", "--upgrade"],
                *(["undo"] for _ in range(2)),
            ]
        )

    def run_a_command(self):
        self.diary.append(words := self.command())
        result = self.project.run(*words)
        assert result.code in (0, 1, 2), result

    def kill_a_command(self):
        self.diary.append((words := self.command(), point := self.random.randint(1, 16)))
        assert killed_at(self.project, point, *words).code in (0, 1, 2, -signal.SIGKILL)
        ok(self.project.run("run", "--", "python", "-c", "import core, lib"))

    def act(self):
        edits = [self.edit_a_module, self.save_a_file, self.link_a_fork, self.comment_a_list]
        action = self.random.choice([*edits, *[self.run_a_command] * 5, *[self.kill_a_command] * 2])
        self.diary.append(action.__name__)
        action()

    def lost_marks(self):
        """The marks that are nowhere but in the history, which does not last."""
        texts = []
        for top in (self.project.root, *self.forks):
            for parent, folders, names in os.walk(top):
                folders[:] = set(folders) - {"history", "pip", "__pycache__"}
                paths = (Path(parent, name) for name in names)
                texts += [path.read_bytes() for path in paths if not path.is_symlink()]
        return [mark for mark in self.marks if not any(mark.encode() in text for text in texts)]

    def check(self):
        assert self.lost_marks() == [], self.diary
        assert {fork: snapshot(fork) for fork in self.forks} == self.forks, self.diary
        self.project.python(f"import {', '.join({'core', 'lib', *self.project.installed})}")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_keeps_a_working_venv_and_all_that_the_user_wrote(project, index, seed):
    run(locked_trainer(project, index), "sync")
    user = User(project, seed)
    for _ in range(25):
        user.act()
        user.check()
    synced = project.sync()
    assert synced.code == 0, (synced, user.diary)
    user.check()
    locked = read_lock(project.root / synced.json["lock"]["path"])
    assert project.installed == {package.name: str(package.version) for package in locked.packages}, (
        user.diary
    )
    assert LIST.partition("\n")[0] in (project.root / "requirements.txt").read_text()

"""What the tests of `sync`, `export` and `download` share."""

import os
import shutil
import site
import subprocess
import sys

import pytest

from lora_env.environment.venvs import Venv
from lora_env.lockfile.format import dumps
from lora_env.uv import capture
from lora_env.values import replace
from support.driver import Project, Result

TOOL = {
    "a/cli.py": "def main():\n    print('tool ran')\n",
    "INFO/entry_points.txt": "[console_scripts]\natool = a.cli:main\n",
}


def install(project, *pins):
    if not project.venv.exists:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.venv.path], check=True)
    done = capture("pip", "install", "--no-deps", "-p", project.venv.python, *pins, env=project.environment)
    assert done.returncode == 0, done.stderr


def ok(result):
    assert result.code == 0, result.out + result.err
    return result


def lock(project, text, *arguments):
    project.write("requirements.txt", text)
    return ok(project.lock("--gpu", "cpu", *arguments))


def edit_lock(project, name, /, **changes):
    """As a lock that somebody else wrote."""
    locked = project.only_lock
    packages = tuple(replace(p, **changes) if p.name == name else p for p in locked.packages)
    project.lockfiles[0].write_text(dumps(replace(locked, packages=packages)), "utf-8")


def need_git():
    if not shutil.which("git"):
        pytest.skip("git is not installed, as under Wine")


def commit(folder, files):
    """Returns the repository as a requirement's URL."""
    need_git()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "A commit"]):
        subprocess.run([*git, *words], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def versions_in(venv):
    return {name: str(found.version) for name, found in venv.installed().items() if name != "pip"}


def new_venv(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    return Venv(path)


class Runtime(Project):
    """A project whose commands run in a throwaway Python, which borrows lora-env from the tests' own."""

    fork_server = None

    def __init__(self, project):
        super().__init__(project.root, project.environment)
        self.own = new_venv(project.root.parent / "run time")
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages())
        (self.own.site_packages / "zz-borrowed.pth").write_text("".join(lines))

    @property
    def venv(self):
        return self.own

    def start(self, *arguments, **options):
        command = [self.own.python, "-m", "lora_env", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.root, env=self.environment, **pipes, **options)

    def preinstall(self, *requirements):
        """With pip, which unlike uv lists byte code among a package's files."""
        index = ("--index-url", self.environment["UV_DEFAULT_INDEX"], "--no-cache-dir", "--ignore-installed")
        ok(
            call(
                self,
                self.own.python,
                "-m",
                "pip",
                "install",
                *index,
                *requirements,
                PYTHONDONTWRITEBYTECODE="",
            )
        )


def call(project, *command, **variables):
    done = subprocess.run(
        [os.fspath(word) for word in command],
        cwd=project.root,
        env={**project.environment, **variables},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=900,
        check=False,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def uv(project, *arguments):
    from uv import find_uv_bin

    return call(project, find_uv_bin(), *arguments)


def snapshot(folder):
    """Every file's bytes and every folder, without byte code."""
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts and path.name != ".lock")
    return {
        p.relative_to(folder): p.read_bytes() if p.is_file() and not p.is_symlink() else None for p in paths
    }

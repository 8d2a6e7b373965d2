"""Using the files that a release wrote. tests/compatibility/README.md describes them."""

import os
import shutil
import subprocess

from support.fake_index import Served
from support.installing import need_git

# An address goes into locks and their digests, so it cannot have a port that changes. This name is reserved
# and never looked up: the local index is the proxy, and git is led to a local folder.
HOST = "http://index.invalid"
REPOSITORY = f"{HOST}/tools.git"


def serve(release, project, index):
    """Make the release's packages and git repository all that `project` can reach, at `HOST`."""
    for path in sorted((release / "index").rglob("*.*")):
        if path.is_file():
            folder = path.parent.relative_to(release / "index").as_posix()
            served = Served(path.name, path.read_bytes(), uploaded="2025-01-01")
            index.add(folder, path.name.partition("-")[0], served)
    repository = shutil.copytree(release / "repository", project.root.parent / "repository")
    config = repository.with_name("gitconfig")
    config.write_text(f'[url "{repository.as_uri()}"]\ninsteadOf = {REPOSITORY}\n', "utf-8")
    for name in [name for name in project.environment if name.lower().endswith("_proxy")]:
        del project.environment[name]
    project.environment.update(
        GIT_CONFIG_GLOBAL=str(config),
        GIT_CONFIG_NOSYSTEM="1",
        HTTP_PROXY=index.url,
        HTTPS_PROXY=index.url,
        LORA_ENV_PYTORCH_INDEX_URL=f"{HOST}/whl",
        UV_DEFAULT_INDEX=f"{HOST}/simple",
    )
    _commit(repository, project.environment)


def _commit(folder, environment):
    """Commit the folder's files with a fixed author and date, so that the commit's id is always the same."""
    need_git()
    facts = {"NAME": "test", "EMAIL": "test@example.invalid", "DATE": "2025-01-01T00:00:00Z"}
    fixed = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in facts.items()}
    steps = ("init -q --object-format=sha1", "-c core.fileMode=false add .", "commit -qm Tools", "tag v1")
    for step in steps:
        subprocess.run(["git", *step.split()], cwd=folder, env={**environment, **fixed}, check=True)


def copy_into(project, folder):
    shutil.copytree(folder, project.root, dirs_exist_ok=True, copy_function=shutil.copyfile)


def files_in(folder):
    """Return the bytes of each file, by its path from `folder`."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {os.fspath(path.relative_to(folder)): path.read_bytes() for path in files}


def keys_in(value, path=""):
    """Return every key of a JSON value as a path with the value's type, such as `locks[].python: str`."""
    if isinstance(value, dict):
        inner = (keys_in(item, f"{path}.{key}".lstrip(".")) for key, item in value.items())
    elif isinstance(value, list):
        inner = (keys_in(item, f"{path}[]") for item in value)
    else:
        inner = ()
    typed = [] if value is None else [f"{path}: {type(value).__name__}"]
    return {path, *typed}.union(*inner) if path else set().union(*inner)

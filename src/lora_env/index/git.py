"""A git repository's files at one revision."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from lora_env import finding_ids, full_disk
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.index.http import Http

COMMIT = re.compile(r"[0-9a-f]{40}")
# Inside a git hook these would aim the commands at the user's own repository.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_SETTINGS = {
    "core.autocrlf": "false",
    "core.longpaths": "true",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}


def git_environment(http: Http, repositories: Iterable[str]) -> dict[str, str]:
    """Credentials go in as a rewriting rule, so that no URL which git or uv writes down holds them."""
    hosts = {
        f"{parts.scheme}://{parts.netloc}/"
        for parts in map(urlsplit, repositories)
        if parts.scheme in ("http", "https")
    }
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    count, environment = int(given) if given.isdecimal() else 0, {}
    for host in sorted(hosts):
        if (with_login := http.with_login(host)) != host:
            environment[f"GIT_CONFIG_KEY_{count}"] = f"url.{with_login}.insteadOf"
            environment[f"GIT_CONFIG_VALUE_{count}"] = host
            count += 1
            environment["GIT_CONFIG_COUNT"] = str(count)
    return environment


def check_out(repository: str, revision: str, http: Http, folder: Path) -> str:
    """Returns the commit. Submodules come too, and tags, from which many projects take their version.

    `revision` is a branch, a tag, a commit's id or the start of one, or empty for the default branch.
    """
    if not shutil.which("git"):
        raise OutsideError(f"git is needed for {repository}", "Install git.", id=finding_ids.TOOL_MISSING)
    if http.offline and not repository.startswith("file:"):
        raise OutsideError(
            f"{repository} is needed", "Run the command without --offline.", id=finding_ids.NETWORK
        )
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment = {**inherited, "GIT_TERMINAL_PROMPT": "0", **git_environment(http, [repository])}
    settings = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
    folder.mkdir(parents=True)

    def git(*arguments: str, must: bool = True) -> str | None:
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode and full_disk.is_said_in(done.stderr):
            raise full_disk.error("git", done.stderr)
        if done.returncode and must:
            fix = "Check the address, the connection and your access to it."
            details = done.stderr.splitlines()[-5:]
            raise OutsideError(f"cannot fetch {repository}", fix, id=finding_ids.NETWORK, details=details)
        return None if done.returncode else done.stdout.strip()

    git("init", "--quiet", "--template=")
    git("remote", "add", "--", "origin", repository)
    fetch = ("fetch", "--quiet", "--tags", "--filter=blob:none", "--", "origin")
    if git(*fetch, f"{revision or 'HEAD'}:refs/wanted", must=not revision) is not None:
        wanted = "refs/wanted"
    else:
        # No server knows a shortened id, and not every one gives out a commit by its whole id.
        git(*fetch)
        wanted = revision
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{wanted}^{{commit}}", must=False)
    if not commit:
        message = f"{repository} has no branch, tag or commit named {revision}"
        raise Refusal([Finding(finding_ids.NOT_FOUND, "error", (), message, "Correct it, and lock again.")])
    git("checkout", "--quiet", "--detach", commit)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    return commit

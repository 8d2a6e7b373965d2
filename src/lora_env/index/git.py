"""Checking out a git repository at one revision."""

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
# Inside a git hook, these variables would point the commands at the user's own repository.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_SETTINGS = {
    "core.autocrlf": "false",
    "core.longpaths": "true",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}


def git_environment(http: Http, repositories: Iterable[str]) -> dict[str, str]:
    """Return the environment variables that give git the remembered logins for these repositories.

    The logins go in as `insteadOf` rules, so that no URL which git or uv writes to disk contains them.
    """
    hosts = {
        f"{parts.scheme}://{parts.netloc}/"
        for parts in map(urlsplit, repositories)
        if parts.scheme in ("http", "https")
    }
    inherited_count = os.environ.get("GIT_CONFIG_COUNT", "")
    count, environment = int(inherited_count) if inherited_count.isdecimal() else 0, {}
    for host in sorted(hosts):
        if (with_login := http.with_login(host)) != host:
            environment[f"GIT_CONFIG_KEY_{count}"] = f"url.{with_login}.insteadOf"
            environment[f"GIT_CONFIG_VALUE_{count}"] = host
            count += 1
            environment["GIT_CONFIG_COUNT"] = str(count)
    return environment


def check_out(repository: str, revision: str, http: Http, folder: Path) -> str:
    """Check out a revision into the new `folder`, and return the commit's whole id.

    `revision` is a branch, a tag, a commit's id or the start of one, or empty for the default branch.
    Submodules are fetched too, and so are tags, from which many projects take their version.
    """
    if not shutil.which("git"):
        raise OutsideError(
            f"git is needed for {repository}",
            "Install git, then run the command again.",
            id=finding_ids.TOOL_MISSING,
        )
    if http.offline and not repository.startswith("file:"):
        raise OutsideError(
            f"{repository} has to be fetched, which needs the network",
            "Run the command without --offline.",
            id=finding_ids.NETWORK,
        )
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment = {**inherited, "GIT_TERMINAL_PROMPT": "0", **git_environment(http, [repository])}
    settings = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
    folder.mkdir(parents=True)

    def git(*arguments: str, required: bool = True) -> str | None:
        """Run git and return its output, or None if it fails and is not `required` to succeed."""
        result = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if result.returncode and full_disk.is_said_in(result.stderr):
            raise full_disk.error("git", result.stderr)
        if result.returncode and required:
            fix = "Check the address, the connection and your access to it."
            details = result.stderr.splitlines()[-5:]
            raise OutsideError(f"cannot fetch {repository}", fix, id=finding_ids.NETWORK, details=details)
        return None if result.returncode else result.stdout.strip()

    git("init", "--quiet", "--template=")
    git("remote", "add", "--", "origin", repository)
    fetch = ("fetch", "--quiet", "--tags", "--filter=blob:none", "--", "origin")
    if git(*fetch, f"{revision or 'HEAD'}:refs/wanted", required=not revision) is not None:
        reference = "refs/wanted"
    else:
        # Fetch everything: no server takes a shortened commit id, and some do not take a whole one.
        git(*fetch)
        reference = revision
    commit = git(
        "rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}", required=False
    )
    if not commit:
        message = f"{repository} has no branch, tag or commit named {revision}"
        fix = "Correct the revision after the @, and lock again."
        raise Refusal([Finding(finding_ids.NOT_FOUND, "error", (), message, fix)])
    git("checkout", "--quiet", "--detach", commit)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    return commit

"""Ask a project's own build backend for its metadata, in an isolated environment."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lora_env import full_disk, uv
from lora_env.distributions.metadata import Metadata, parse_metadata
from lora_env.distributions.source_trees import BuildFailed
from lora_env.errors import OutsideError
from lora_env.index.sources import Sources
from lora_env.text import last_lines

_BUILD_SECONDS = 600


class _BuildEnvironment:
    """An empty venv, made by uv, with the interface that the `build` library expects."""

    def __init__(self, folder: Path, sources: Sources) -> None:
        self._folder = folder
        self._sources = sources
        self.python_executable = str(uv.venv_python(folder / "env"))
        self._uv("venv", "--no-project", "--python", sys.executable, folder / "env")
        # Keeps setuptools from leaving an egg-info folder in the user's project.
        (folder / "egg").mkdir()
        base = str(folder / "egg").replace("%", "%%")
        (folder / "extra.cfg").write_text(f"[egg_info]\negg_base = {base}\n", "utf-8")

    def _uv(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> None:
        process = uv.capture(*arguments, cwd=self._folder, env=env)
        if process.returncode:
            details = last_lines(process.stderr)
            if "No solution found" in process.stderr and not self._sources.http.offline:
                raise BuildFailed("its build requirements cannot be met: " + " ".join(details))
            raise OutsideError(
                "uv could not set up a build environment", "See uv's message.", details=details
            )

    def install(self, requirements: Iterable[str]) -> None:
        if requirements := sorted(requirements):
            offline = ["--offline"] if self._sources.http.offline else []
            index = {"UV_DEFAULT_INDEX": self._sources.http.with_login(self._sources.default.url)}
            self._uv(
                "pip", "install", "--python", self.python_executable, *offline, "--", *requirements, env=index
            )

    def make_extra_environ(self) -> dict[str, str]:
        path = os.pathsep.join([str(Path(self.python_executable).parent), os.environ.get("PATH", "")])
        return {"PATH": path, "PYTHONPATH": "", "DIST_EXTRA_CONFIG": str(self._folder / "extra.cfg")}


def _run_hook(
    cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    """Run one hook of a build backend with a time limit, and raise `BuildFailed` if the hook fails."""
    try:
        process = subprocess.run(
            cmd,
            cwd=cwd,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_BUILD_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"its build did not answer in {_BUILD_SECONDS} seconds") from None
    if process.returncode:
        output = process.stdout.decode("utf-8", "replace")
        if full_disk.is_said_in(output):  # A full disk is no reason to lock an older version.
            raise full_disk.error("a build", output)
        from lora_env.logs.builds import why_build_failed  # A build that goes well does without it.

        last = "".join(output.strip().splitlines()[-1:]).strip()
        cause = why_build_failed("", output)
        raise BuildFailed(f"its build failed: {last}" + (f" ({cause.message})" if cause else ""))


def build_metadata(folder: Path, sources: Sources) -> Metadata:
    """Return the metadata of the project in `folder`, by running the project's build code.

    `BuildFailed` means that this project is at fault, so another version may do. `OutsideError` means that
    the network or the disk failed.
    """
    import build  # It is slow to load, and few locks build anything.

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # These warnings are for the package's authors.
        environment = _BuildEnvironment(Path(temporary), sources)
        try:
            builder = build.ProjectBuilder.from_isolated_env(environment, folder, _run_hook)
            environment.install(builder.build_system_requires)
            try:
                # Few backends need more than they declare, and asking takes as long as the build.
                metadata_path = Path(builder.metadata_path(Path(temporary, "metadata")), "METADATA")
            except (build.BuildBackendException, BuildFailed):
                if not (further_requirements := builder.get_requires_for_build("wheel")):
                    raise
                environment.install(further_requirements)
                metadata_path = Path(builder.metadata_path(Path(temporary, "again")), "METADATA")
        except build.BuildBackendException as error:
            if isinstance(error.exception, OutsideError):
                raise error.exception from None
            raise BuildFailed(str(error.exception)) from None
        except build.BuildException as error:
            raise BuildFailed(str(error)) from None
        return parse_metadata(metadata_path.read_text("utf-8", "replace"))

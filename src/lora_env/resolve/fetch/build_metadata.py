"""Ask a project's own build backend for its metadata, in an environment of its own."""

from __future__ import annotations

import os
import subprocess
import sys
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
    """An empty venv made by uv, in the shape that `build` expects."""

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
        done = uv.capture(*arguments, cwd=self._folder, env=env)
        if done.returncode:
            details = last_lines(done.stderr)
            if "No solution found" in done.stderr and not self._sources.http.offline:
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
    try:
        done = subprocess.run(
            cmd,
            cwd=cwd,
            env={**os.environ, **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_BUILD_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"its build did not answer in {_BUILD_SECONDS} seconds") from None
    if done.returncode:
        output = done.stdout.decode("utf-8", "replace")
        if full_disk.is_said_in(output):  # No fault of this version's, so no reason to lock another.
            raise full_disk.error("a build", output)
        last = output.strip().splitlines()[-1:]
        raise BuildFailed(f"its build failed: {''.join(last).strip()}")


def build_metadata(folder: Path, sources: Sources) -> Metadata:
    import tempfile

    import build

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are addressed to the package's authors.
        environment = _BuildEnvironment(Path(temporary), sources)
        try:
            builder = build.ProjectBuilder.from_isolated_env(environment, folder, _run_hook)
            environment.install(builder.build_system_requires)
            try:
                # Few need more than they declare, and asking takes as long as the answer itself.
                written = Path(builder.metadata_path(Path(temporary, "metadata")), "METADATA")
            except (build.BuildBackendException, BuildFailed):
                if not (more := builder.get_requires_for_build("wheel")):
                    raise
                environment.install(more)
                written = Path(builder.metadata_path(Path(temporary, "again")), "METADATA")
        except build.BuildBackendException as error:
            if isinstance(error.exception, OutsideError):
                raise error.exception from None
            raise BuildFailed(str(error.exception)) from None
        except build.BuildException as error:
            raise BuildFailed(str(error)) from None
        return parse_metadata(written.read_text("utf-8", "replace"))

"""The scripts that a trainer copies. What they install here is a wheel that leads to this checkout."""

import os
import shutil
import site

import pytest

from support.driver import CHECKOUT
from support.fake_index import metadata_text, wheel_bytes
from support.installing import call, ok

SCRIPTS = CHECKOUT / "scripts" / "bootstrap"
SHELLS = {
    "sh": ("sh",),
    "ps1": ("pwsh", "-NoProfile", "-NonInteractive", "-File"),
    "bat": ("cmd.exe", "/c", "call"),
}


@pytest.fixture(params=SHELLS)
def setup(request, project):
    shell = SHELLS[request.param]
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    shutil.copytree(SCRIPTS, project.root / "trainer [1]")
    script = project.root / "trainer [1]" / f"lora-env-setup.{request.param}"
    return lambda *arguments, **variables: call(project, *shell, script, *arguments, **variables)


@pytest.mark.slow
def test_it_gets_the_tool_once_syncs_and_passes_the_exit_code_on(project, index, setup):
    index.wheel("a", "1.0")
    listed = project.write("trainer [1]/requirements.txt", "a\n")
    lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages())
    data = wheel_bytes("lead", "1", metadata_text("lead", "1"), files={"lead.pth": lines})
    additions = project.write("trainer [1]/.lora-env/requirements.txt", "# Mine.\n")
    source = str(project.write("the tool/lead-1-py3-none-any.whl", data))

    failed = setup(LORA_ENV_SOURCE=source.replace("-1-", "-2-"))
    assert (failed.code, "could not be installed" in failed.err) == (3, True)
    first = ok(setup("--gpu", "cpu", "--venv", "my env", "--json", LORA_ENV_SOURCE=source))
    assert (first.json["installed"], (listed.parent / "my env").is_dir()) == ({"a": "1.0"}, True)
    assert additions.read_text() == "# Mine.\n"
    listed.write_text("a\nb\n")
    stale = setup("--locked", LORA_ENV_SOURCE=source)
    assert (stale.code, "stale-lock" in stale.out, "Installing" in stale.err) == (1, True, False)


def test_with_no_source_it_uses_the_tool_on_path(project, setup):
    folder = project.write("bin/lora-env", '#!/bin/sh\necho "$1/$2"\nexit 7\n').parent
    (folder / "lora-env").chmod(0o755)
    project.write("bin/lora-env.bat", "@echo %1/%~2\n@exit /b 7\n")
    result = setup("two words", PATH=os.pathsep.join([str(folder), os.environ["PATH"]]))
    assert (result.code, result.out.strip()) == (7, "sync/two words")


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_finds_nothing(project):
    assert ok(call(project, "shellcheck", SCRIPTS / "lora-env-setup.sh")).out == ""

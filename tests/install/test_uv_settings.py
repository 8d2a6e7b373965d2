"""The user's own settings of uv and pip, and the names that reach a shell."""

import os
import shutil

import pytest

from lora_env import uv_settings
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError
from lora_env.index.location import unused_indexes
from lora_env.install.destination.activation import mend_prompt
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.pip_commands import UvPip
from support.driver import Project
from support.installing import call, lock, new_venv, ok, uv

NAME = "p$(touch RAN)`touch RAN`;'%x%&"


def test_only_settings_about_the_network_and_the_cache_apply(project, index, tmp_path):
    index.wheel("a", "1.0")
    url = project.environment.pop("UV_DEFAULT_INDEX")
    del project.environment["UV_NO_CONFIG"], project.environment["UV_CACHE_DIR"]
    project.write(
        "../config/uv/uv.toml",
        f"cache-dir = '{tmp_path / 'my cache'}'\nrequired-version = '==0.1'\n"
        f"[[index]]\nurl = '{url}'\ndefault = true\n"
        f"[pip]\ntarget = '{tmp_path / 'astray'}'\nno-binary = [':all:']\n",
    )
    project.environment.update(UV_NO_INSTALLER_METADATA="1", UV_WORKING_DIR=str(tmp_path / "gone"))
    project.environment["XDG_CONFIG_HOME"] = project.environment["APPDATA"] = str(tmp_path / "config")
    lock(project, "a")
    ok(project.sync())
    assert (project.installed, (tmp_path / "astray").exists()) == ({"a": "1.0"}, False)
    assert any((tmp_path / "my cache").rglob("a-1.0.dist-info"))


def test_a_variable_wins_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text(
        "offline = true\nlink-mode = 'copy'\nallow-insecure-host = ['a', 'b']\n"
    )
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_LINK_MODE", "clone")
    found = uv_settings.environment()
    names = ("UV_OFFLINE", "UV_LINK_MODE", "UV_INSECURE_HOST", "UV_CONFIG_FILE")
    assert [found.get(name) for name in names] == ["true", "clone", "a b", None]


def test_an_install_that_uv_only_claims_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(UvPip, "run", lambda *words, **options: True)
    installer = Installer(UvPip(new_venv(tmp_path / "venv").python, tmp_path, True), None, print)
    with pytest.raises(OutsideError, match="did not install pip"):
        installer.install_pip(tmp_path / "pip-1.0-py3-none-any.whl")


@pytest.mark.parametrize(
    ("variable", "text", "warns"),
    [
        ("PIP_CONFIG_FILE", "[global]\nextra-index-url =\n  https://corp.invalid/simple\n", True),
        ("PIP_CONFIG_FILE", "[install]\nextra_index_url = https://corp.invalid/whl/cu128\n", False),
        ("UV_CONFIG_FILE", "[[index]]\nurl = 'https://corp.invalid/simple'\n", True),
        ("UV_CONFIG_FILE", "[pip]\nextra-index-url = ['https://corp.invalid/simple']\n", True),
        ("UV_CONFIG_FILE", "[[index]]\nurl = 'https://corp.invalid/simple'\ndefault = true\n", False),
    ],
)
def test_an_extra_index_in_a_file_is_warned_of(tmp_path, monkeypatch, variable, text, warns):
    (tmp_path / "settings").write_text(text)
    monkeypatch.setenv(variable, str(tmp_path / "settings"))
    assert [f.id for f in unused_indexes() if str(tmp_path) in f.message] == ["index-unused"] * warns


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("is_new", [True, False])
def test_a_folders_name_stays_text_in_every_activation_script(project, index, is_new):
    named = Project(project.root / NAME, project.environment)
    if is_new:
        index.wheel("a", "1.0")
        lock(named, "a")
        ok(named.sync())
    else:
        ok(uv(named, "venv", "--relocatable", f"--prompt={NAME}"))
        mend_prompt(Venv(named.root / ".venv"))
    scripts = [
        path for path in named.venv.python.parent.glob("activate*") if path.suffix != ".xsh"
    ]  # uv quotes that.
    assert [path.name for path in scripts if "$(touch" in path.read_text()] == []
    shown = call(named, "bash", "-c", 'PS1="> "; . .venv/bin/activate; echo "${PS1@P}"; echo "$VIRTUAL_ENV"')
    assert shown.out.splitlines() == ["(p__touch RAN__touch RAN____x__) > ", str(named.venv.path)]
    assert not (named.root / "RAN").exists()

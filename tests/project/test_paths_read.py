"""`Inputs.paths_read` names every file and folder on which the inputs depend."""

from pathlib import Path

import pytest

from lora_env.files import shipped
from lora_env.input_options import InputOptions
from lora_env.project.choices import alternatives, gather
from lora_env.project.layouts import read_layouts
from lora_env.project.settings import Settings, load_settings
from lora_env.tables import Table
from lora_env.target import Target

LINUX_CPU = Target(os="linux", arch="x86_64", python="3.11", backend="cpu", gpus=())
WHEEL = "a-1.0-py3-none-any.whl"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def paths_read(root, **options):
    return set(gather(root, InputOptions(**options), load_settings(root), LINUX_CPU).paths_read)


def under(root, *names):
    return {root / name for name in names}


def test_lists_local_projects_and_wheels_are_named(tmp_path):
    files = {
        "requirements.txt": f"-r lists/more.txt\n-e ./mine\n./dist/{WHEEL}\n-f wheels\n",
        "lists/more.txt": "-c bounds.txt\nb\n",
        "lists/bounds.txt": "b<2\n",
        "pins.txt": "b>1\n",
        "mine/setup.py": "install_requires = open('base.txt')\n",
        "mine/requirements/base.txt": "c\n",
        f"dist/{WHEEL}": "",
        f"wheels/{WHEEL}": "",
    }
    write(tmp_path, {**files, "train.py": "", "mine/code.py": ""})
    paths = paths_read(tmp_path, constraints=("pins.txt",))
    absent = ("pyproject.toml", "mine/pyproject.toml", "mine/setup.cfg", "mine/base.txt")
    assert paths >= under(tmp_path, *files, *absent, "wheels")
    assert not paths & under(tmp_path, "train.py", "mine/code.py")


def test_a_place_that_would_be_preferred_is_named_though_it_is_empty(tmp_path):
    write(tmp_path, {"lists/r.txt": "./mine\n-f wheels\n", "lists/mine/setup.py": "", f"wheels/{WHEEL}": ""})
    paths = paths_read(tmp_path, requirements=("lists/r.txt",))
    assert paths >= under(tmp_path, "mine/setup.py", "lists/mine/setup.py", "lists/wheels", "wheels")


def test_the_default_preset_depends_on_the_lists_that_are_absent(tmp_path):
    looked_for = under(tmp_path, ".", "requirements", "requirements.txt", "setup.py", "pyproject.toml")
    assert paths_read(tmp_path) == {*looked_for, shipped("matrices") / "presets.toml"}


def test_packages_on_the_command_line_depend_on_no_file(tmp_path):
    assert paths_read(tmp_path, packages=("numpy",)) == set()


@pytest.mark.parametrize("members", ["libs/*", "libs/**"])
def test_the_search_for_a_workspace_member_is_named(tmp_path, members):
    pyproject = (
        '[project]\ndependencies = ["mine"]\n[tool.uv.sources]\nmine = {workspace = true}\n'
        f'[tool.uv.workspace]\nmembers = ["{members}"]\n'
    )
    member = '[project]\nname = "mine"\n'
    write(tmp_path, {"pyproject.toml": pyproject, "libs/a/notes.md": "", "libs/b/pyproject.toml": member})
    assert paths_read(tmp_path) >= under(tmp_path, "libs", "libs/a/pyproject.toml", "libs/b/pyproject.toml")


def test_the_files_that_mark_a_layout_are_named(tmp_path):
    layouts_file = shipped("matrices") / "layouts.toml"
    layout = next(read_layouts(Table.read(layouts_file)))
    lists = [file for _, entry in layout.lists for file in entry.requirements]
    write(tmp_path, dict.fromkeys([*layout.files, *lists], "numpy\n"))
    assert paths_read(tmp_path) >= {tmp_path, layouts_file, *under(tmp_path, *layout.files, *lists)}


def test_each_alternative_depends_on_the_lists_of_the_others(tmp_path):
    settings = "".join(f'[[targets]]\nbackend = "cpu"\nrequirements = ["{name}.txt"]\n' for name in "ab")
    write(tmp_path, {"lora-env.toml": settings, "a.txt": "a\n", "b.txt": "b\n"})
    first, second = alternatives(tmp_path, InputOptions(), load_settings(tmp_path), LINUX_CPU)
    assert set(first.paths_read) & set(second.paths_read) >= under(tmp_path, "a.txt", "b.txt")


def test_paths_are_absolute_and_leave_the_digest_alone(tmp_path, monkeypatch):
    write(tmp_path, {"one/requirements.txt": "-r a.txt\n", "one/a.txt": "a\n", "two/requirements.txt": "a\n"})
    monkeypatch.chdir(tmp_path)
    included, flat = (gather(Path(name), InputOptions(), Settings()) for name in ("one", "two"))
    assert Path.cwd() / "one/a.txt" in included.paths_read
    assert included.digest == flat.digest

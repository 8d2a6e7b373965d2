"""The `start` commands come from the settings or a known layout, and `init` suggests some."""

import subprocess
import sys

import pytest

from lora_env.imports.roots import trainer_code
from lora_env.project.settings import load_settings
from lora_env.project.start import start_of, suggested_start

PARSES = "import argparse\nargparse.ArgumentParser().parse_args()\n"
SCRIPTS = '[project.scripts]\nmy-train = "mine.cli:main"\n'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_layout_suggests_the_commands_whose_scripts_are_there_until_the_settings_say_otherwise(tmp_path):
    lists = ("requirements.txt", "requirements_linux.txt", "requirements_macos_arm64.txt")
    write(tmp_path, dict.fromkeys((*lists, "kohya_gui.py"), ""))
    start = start_of(tmp_path, load_settings(tmp_path))
    assert (start.commands, start.layout) == ((("python", "kohya_gui.py", "--help"),), "kohya_ss")
    write(tmp_path, {"lora-env.toml": "start = []"})
    assert start_of(tmp_path, load_settings(tmp_path)).commands == ()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.py": PARSES, "train_more.py": PARSES, "run.py": PARSES}, ["python train.py --help"]),
        ({"train.py": "train_for_hours()", "app.py": PARSES}, []),
        ({"pyproject.toml": f"[build-system]\n{SCRIPTS}", "src/mine/cli.py": PARSES}, ["my-train --help"]),
        ({"pyproject.toml": SCRIPTS, "mine/cli.py": PARSES}, []),
    ],
)
def test_help_is_suggested_only_for_what_evidently_answers_it(tmp_path, files, expected):
    write(tmp_path, files)
    assert [" ".join(words) for words in suggested_start(tmp_path)] == expected


def test_init_writes_the_suggestion(project):
    write(project.root, {"requirements.txt": "a\n", "train.py": PARSES})
    assert project.run("init").code == 0
    assert load_settings(project.root).start == (("python", "train.py", "--help"),)


def test_the_module_of_a_one_line_import_is_the_trainers_code(tmp_path):
    assert trainer_code(tmp_path, [("python", "-c", "import app")], {}).modules == ("app",)


def test_a_trainer_that_empties_its_log_on_import_is_started_in_another_folder(tmp_path):
    files = dict.fromkeys(("st_cli.py", "simpletuner/__init__.py", "simpletuner/helpers/log_format.py"), "")
    script = "open('debug.log', 'w').close()\nprint('imported')\n"
    write(tmp_path, {**files, "simpletuner/train.py": script, "debug.log": "the last run"})
    ((_, *arguments),) = start_of(tmp_path, load_settings(tmp_path)).commands
    output = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)
    assert (output, (tmp_path / "debug.log").read_text()) == ("imported\n", "the last run")

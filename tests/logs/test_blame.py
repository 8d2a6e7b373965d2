"""The caller and the provider, as read from a traceback."""

import subprocess
import sys

import pytest

from lora_env.logs.blame import PROGRAM, blame_in
from support.explain_logs import COLAB, MANGLINGS, WINDOWS, traceback

SCRIPT = "/t/train.py in <module>"
IMPORTLIB = "/usr/lib/python3.10/importlib/__init__.py in import_module"
NO_NAME = "ImportError: cannot import name 'fetch' from 'hub.files' (/v/site-packages/hub/files.py)"
LAZY = (
    traceback(NO_NAME, f"{COLAB}/lazy/utils.py in _get_module", IMPORTLIB, f"{COLAB}/tuner/a.py in <module>")
    + "\nThe above exception was the direct cause of the following exception:\n\n"
    + traceback(f"RuntimeError: Failed to import lazy.b: {NO_NAME[13:]}", f"{COLAB}/lazy/utils.py in load")
)

# Each traceback, with its caller, provider, missing module and missing name.
CASES = {
    "a name": (
        traceback(NO_NAME, SCRIPT, rf"{WINDOWS}\tuner\__init__.py in <module>"),
        ("tuner", "hub", "hub.files", "fetch"),
    ),
    "the program's own import": (traceback(NO_NAME, SCRIPT), (PROGRAM, "hub", "hub.files", "fetch")),
    "no frames": (NO_NAME, ("", "hub", "hub.files", "fetch")),
    "behind a lazy module": (LAZY, ("tuner", "hub", "hub.files", "fetch")),
    "a module": (
        traceback("ModuleNotFoundError: No module named 'hub.old'", f"{COLAB}/single.py in load", IMPORTLIB),
        ("single", "hub", "hub.old", ""),
    ),
    "an attribute that the provider refuses": (
        traceback(
            "AttributeError: `np.sctypes` was removed in the NumPy 2.0 release.",
            f"{COLAB}/imgaug/imgaug.py in <module>",
            f"{COLAB}/numpy/__init__.py in __getattr__",
        ),
        ("imgaug", "numpy", "numpy", "sctypes"),
    ),
    "any other failure": (
        traceback("TypeError: no", SCRIPT, f"{COLAB}/ui/a.py in <module>", f"{COLAB}/forms/b.py in build"),
        ("ui", "forms", "", ""),
    ),
    "a compiled file": (
        traceback(
            f"ImportError: {COLAB}/fast_cuda.cpython-310-x86_64-linux-gnu.so: undefined symbol: _ZN3c10",
            f"{COLAB}/fast/__init__.py in <module>",
        ),
        ("fast", "fast_cuda", "", ""),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_parties_to_an_exception(name):
    log, parties = CASES[name]
    for form in (log, MANGLINGS["flattened"](log), MANGLINGS["ranks"](log)):
        blame = blame_in(form)
        assert (blame.caller, blame.provider, blame.missing_module, blame.missing_name) == parties


def test_a_real_traceback(tmp_path):
    packages = tmp_path / "my venv" / "site-packages"
    packages.mkdir(parents=True)
    (packages / "hub.py").write_text("")
    (packages / "tuner.py").write_text("from hub import fetch")
    code = f"import sys; sys.path.append({str(packages)!r}); import tuner"
    blame = blame_in(subprocess.run([sys.executable, "-Sc", code], capture_output=True, text=True).stderr)
    assert (blame.exception, blame.modules) == ("ImportError", ("tuner",))
    assert (blame.caller, blame.provider, blame.missing_name) == ("tuner", "hub", "fetch")


def test_a_text_without_an_exception():
    assert blame_in("Segmentation fault") is None

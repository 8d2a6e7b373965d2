"""The packages that an answer names, the commands that it gives, and the words that it quotes."""

import io

import pytest

from lora_env.logs.explain import explain
from lora_env.logs.places import place_on_this_machine
from support.explain_logs import COLAB, JAX, MANGLINGS, NO_NMS, explained, shipped, traceback

NO_FOLDER = "ImportError: cannot import name 'HfFolder' from 'huggingface_hub'"
OLD_TOKENIZERS = (
    "ImportError: tokenizers>=0.21 is required for a normal functioning of this module, but found 0.19.1."
)
PIP_BUILD = """Collecting {0}
  Downloading {0}-1.2.tar.gz (2.6 MB)
  error: subprocess-exited-with-error
  Getting requirements to build wheel did not run successfully.
  exit code: 1
  [20 lines of output]
{1}
  [end of output]
  note: This error originates from a subprocess, and is likely not a problem with pip.
"""
UV_BUILD = """error: Failed to build `{0}==1.2`
  cause: The build backend returned an error
         [stderr]
{1}
hint: This usually indicates a problem with the package or the build environment.
"""


def inside(exception, *modules):
    return traceback(exception, "/t/train.py in <module>", *(f"{COLAB}/{m}.py in <module>" for m in modules))


# Each log, with its cause and the packages that the answer names.
NAMED = {
    "a missing name": (inside(NO_FOLDER, "gradio/oauth"), "library-mismatch", "huggingface-hub gradio"),
    "no frames": (NO_FOLDER, "library-mismatch", "huggingface-hub"),
    "a caller that the matrix does not know": (
        inside(NO_FOLDER, "odd"),
        "library-mismatch",
        "huggingface-hub",
    ),
    "a module under a namespace": (
        inside("ImportError: cannot import name 'builder' from 'google.protobuf.internal'", "onnx/pb"),
        "library-mismatch",
        "protobuf onnx",
    ),
    "behind a lazy module": (
        inside(NO_FOLDER, "peft/config")
        + "The above exception was the direct cause of the following exception:\n"
        + traceback(
            f"RuntimeError: Failed to import diffusers.a because of the following error: {NO_FOLDER[13:]}",
            f"{COLAB}/diffusers/utils/import_utils.py in _get_module",
        ),
        "library-mismatch",
        "huggingface-hub peft",
    ),
    "a stated bound": (
        inside(OLD_TOKENIZERS, "transformers/a"),
        "library-mismatch",
        "tokenizers transformers",
    ),
    "a compiled file": (
        f"ImportError: {COLAB}/selective_scan_cuda.cpython-310.so: undefined symbol: _ZN3c104cuda",
        "torch-mismatch",
        "mamba-ssm torch",
    ),
    "an extension that torch loads": (
        traceback(
            "OSError: [WinError 127] The specified procedure could not be found",
            f"{COLAB}/torchao/__init__.py in <module>",
            f"{COLAB}/torch/_ops.py in load_library",
        ),
        "torch-mismatch",
        "torchao torch",
    ),
    "pip's conflict": (
        "ERROR: Cannot install a and b because these package versions have conflicting dependencies.\n"
        "The conflict is caused by:\n  The user requested Huggingface_Hub==0.20.1\n"
        "  transformers 4.44.0 depends on huggingface-hub<1.0\nERROR: ResolutionImpossible",
        "library-mismatch",
        "huggingface-hub transformers",
    ),
    "no such release": ("ERROR: No matching distribution found for timm==9.9", "not-found", "timm"),
    "no index": (
        "WARNING: Retrying after connection broken by x\nERROR: No matching distribution found for timm",
        "none",
        "",
    ),
}


@pytest.mark.parametrize("name", NAMED)
def test_the_answer_names_the_packages(name):
    log, cause, packages = NAMED[name]
    for form in (log, MANGLINGS["flattened"](log)):
        found = explained(form)
        assert (found.cause, found.findings[0].packages) == (cause, tuple(packages.split()))


def test_the_message_names_the_caller_and_the_provider():
    message = explained(inside(NO_FOLDER, "gradio/oauth")).findings[0].message
    assert (
        message == "gradio needs huggingface_hub.HfFolder, which the installed huggingface-hub does not have"
    )
    assert explained(inside(NO_FOLDER)).findings[0].message.startswith("the program needs")


def test_a_library_is_not_said_to_misuse_itself():
    error = "TypeError: hf_hub_download() got an unexpected keyword argument 'proxies'"
    finding = explained(inside(error, "diffusers/hub", "huggingface_hub/validators")).findings[0]
    assert finding.message.startswith("diffusers uses huggingface-hub ")
    assert "--upgrade diffusers huggingface-hub`" in finding.fix


def test_pip_is_never_told_to_move_torch_or_a_guessed_name():
    log = inside("AttributeError: module 'torch' has no attribute 'uint1'", "peft/a")
    assert "pip install --upgrade peft`" in explained(log).findings[0].fix
    assert "pip" not in explained("ModuleNotFoundError: No module named 'flash_attn'").findings[0].fix
    assert "odd" not in explained(inside(NO_FOLDER, "odd")).findings[0].fix


@pytest.mark.parametrize("installer", [PIP_BUILD, UV_BUILD], ids=["pip", "uv"])
@pytest.mark.parametrize(
    ("output", "words"),
    [
        (traceback("ModuleNotFoundError: No module named 'torch'", "setup.py in <module>"), "imports torch"),
        ("error: Microsoft Visual C++ 14.0 or greater is required.", "needs Microsoft Visual C++"),
        (traceback("OSError: CUDA_HOME environment variable is not set."), "needs CUDA_HOME"),
        ("fatal: cannot create a/b: Filename too long\n" + "compiling\n" * 200, "260 characters"),
        (traceback("KeyError: '__version__'"), "its build from source failed"),
    ],
    ids=["isolation", "compiler", "toolkit", "path", "other"],
)
def test_a_failed_build_says_why_once(installer, output, words):
    found = explained(installer.format("my_widget", output))
    (finding,) = found.findings
    assert (found.cause, finding.packages) == ("source-build", ("my-widget",))
    assert words in finding.message


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        ("/opt/env/lib/python3.11", "`/opt/env/bin/python -m pip install "),
        (r"D:\kohya\venv\Lib", r"`D:\kohya\venv\Scripts\python.exe -m pip install "),
        (r"D:\José's\venv\Lib", "`python -m pip install "),
        (r"D:\my ui\python_embeded\Lib", r'`"D:\my ui\python_embeded\python.exe" -m pip install '),
        (r"C:\miniconda3\envs\lora\lib", r"`C:\miniconda3\envs\lora\python.exe -m pip install "),
        ("/content/trainer/venv/lib/python3.10", "`!/content/trainer/venv/bin/python -m pip install "),
        ("/tmp/pip-build-env-x/overlay/lib/python3.11", "`python -m pip install "),
    ],
)
def test_pip_is_that_of_the_python_that_failed(folder, command):
    fix = (
        explained(traceback(OLD_TOKENIZERS, f"{folder}/site-packages/transformers/a.py in f")).findings[0].fix
    )
    assert command in fix
    assert ("PowerShell" in fix) == command.startswith('`"')


def test_a_notebook_gets_commands_for_a_cell():
    fix = explained("Cell In[3], line 1\n" + inside(OLD_TOKENIZERS, "transformers/a")).findings[0].fix
    assert fix == """Run `%pip install "tokenizers>=0.21"`. Then restart the notebook's session."""
    assert f'`!lora-env check --venv "{COLAB}" --fix --yes`' in explained(NO_NMS).findings[0].fix


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        ("/t/venv/lib/python3.12/site-packages/a.py", '`lora-env sync --venv "/t/venv"`.'),
        ("/opt/conda/lib/python3.12/site-packages/a.py", "start the program with `lora-env run -- COMMAND`."),
        ("/content/train.py", "start the program with `!lora-env run -- COMMAND`."),
    ],
    ids=["venv", "conda", "notebook"],
)
def test_the_venv_that_sync_builds_is_the_one_that_is_started(frame, words):
    fix = explained(traceback("ModuleNotFoundError: No module named 'imp'", f"{frame} in f")).findings[0].fix
    assert words in fix and "--system" not in fix


def test_a_venv_without_pip_gets_uv(tmp_path):
    (tmp_path / "pyvenv.cfg").write_text("")
    log = traceback(OLD_TOKENIZERS, f"{tmp_path}/lib/python3.11/site-packages/transformers/a.py in f")

    def fix():
        return explain(io.BytesIO(log.encode()), *shipped(), place_on_this_machine).findings[0].fix

    assert "`uv pip install --python " in fix()
    (tmp_path / "lib/python3.11/site-packages/pip").mkdir(parents=True)
    assert " -m pip install " in fix()


@pytest.mark.parametrize("gap", [" ", ""])
@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: operator torchvision::nms does not exist",
        NO_FOLDER,
        "AssertionError: Torch not compiled with CUDA enabled",
    ],
)
def test_only_the_error_is_quoted_from_a_pasted_page(error, gap):
    log = MANGLINGS["flattened"](traceback(error))
    page = f"Skip to content Sign in Training fails #12 Open ada opened this {log}{gap}The text was updated "
    assert explained(page + "successfully. Any ideas? Footer").quote == error


def test_an_unknown_error_is_quoted_without_what_follows():
    assert (
        explained("WidgetError: It gave way at 3 Thanks for any help").quote
        == "WidgetError: It gave way at 3"
    )


def test_each_fault_is_said_once():
    log = (
        "nVidia toolkit detected\nTorch 2.5.1+cpu\n" + JAX * 2 + "Torch not compiled with CUDA enabled\n" * 2
    )
    assert [finding.id for finding in explained(log).findings] == ["cpu-build", "cuda-mismatch"]

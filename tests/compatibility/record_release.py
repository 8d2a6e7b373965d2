"""Have a release write a new folder of fixtures. pytest runs this file only if it is named: see README.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import interface
from support.driver import A100, Project
from support.fake_index import project_files
from support.fake_releases import LINUX as MANYLINUX
from support.fake_releases import publish
from support.installing import ok
from support.released import HOST, REPOSITORY, copy_into, keys_in, serve

WINDOWS = ("--os", "windows", "--arch", "x86_64", "--python", "3.11")
LINUX = A100[2:]
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")

# Just enough of torch for `matrix verify --install`: a tensor's one value falls when it is stepped.
TORCH = """
import types
__version__, float32, bfloat16, state = "7.1.0+cu128", 0, 0, [64.0]
class Anything:
    def __getattr__(self, name): return self
    def __call__(self, *others, **options): return self
    __add__ = __sub__ = __matmul__ = __truediv__ = __call__
    def __eq__(self, other): return True
    def item(self): return state[0]
    def step(self): state[0] *= 0.5
def __getattr__(name):
    if name.startswith("__"): raise AttributeError(name)
    return Anything()
cuda = types.SimpleNamespace(is_available=lambda: False)
version = types.SimpleNamespace(cuda="12.8", hip=None)
xpu, backends = None, types.SimpleNamespace()
"""

EVERY_SETTING = f"""\
requirements = ["lists/base.txt"]
constraints = ["lists/bounds.txt"]
packages = ["painter"]
preset = "default"
extras = ["gui"]
groups = ["dev"]
torchvision = false
allow-source-build = ["flash-attn"]
no-build = true
exclude-newer = 2025-06-01
loosen = true
index-url = "{HOST}/simple"
pytorch-index-url = "{HOST}/whl"
matrix = ["ours"]
venv = "envs/main"
gpu = ["RX 6800"]
backend = "zluda"
os = "windows"
arch = "x86_64"
python = "3.11"
driver = "576.02"
zluda = "3.9.5"

[[targets]]
gpu = "a100"
backend = "cuda"
os = "linux"
arch = "x86_64"
python = "3.12"
driver = "570.86"
requirements = ["lists/linux.txt"]
packages = ["brush"]
preset = "default"
extras = ["gui"]
groups = ["dev"]

[[targets]]
gpu = "RX 7900 XTX"
backend = "zluda"
zluda = "3.9.5"
"""

PYPROJECT = """\
[project]
name = "trainer"
version = "1.0"
dependencies = ["brush"]

[project.optional-dependencies]
gui = ["easel"]

[dependency-groups]
dev = ["linter"]
"""

RULES = """\
format = 1

[[rule]]
id = "painter-needs-old-brush"
finding = "our-brush"
when = "painter>=1"
needs = ["brush<2"]
reason = "draws nothing with brush 2"
evidence = "documented"
source = "a test"
"""

SIGNATURES = """\
format = 1
cause = "none"

[[signature]]
id = "out-of-paint"
strength = "error"
finding = "out-of-paint"
pattern = ['PaintError: the tin is empty']
message = "the painter ran out of paint"
fix = "Open another tin."
source = "a test"
example = "PaintError: the tin is empty"
"""

GPUS = """\
format = 1
vendor = "nvidia"

[[group]]
arch = "sm_90"
source = "a test"
cards = ["Imaginary 77"]
"""

ROCM_STACK = f"""\
format = 1

[[stack]]
torch = "9.0"
flavour = "rocm9.0"
backends = ["rocm"]
platform = "linux-x86_64"
index = "pytorch/rocm9.0"
pythons = {json.dumps(PYTHONS)}
architectures = ["gfx1030"]
evidence = "documented"
source = "a test"
""" + "".join(
    f'{column} = {{ unavailable = "a test" }}\n'
    for column in ("torchvision", "torchaudio", "xformers", "triton", "jax", "bitsandbytes", "zluda")
)

SOURCES = f"""\
--extra-index-url {HOST}/private
--find-links {HOST}/links/linked/
-c bounds.txt
painter
built
private
linked
onefile @ {HOST}/files/onefile-1.0-py3-none-any.whl
tools @ git+{REPOSITORY}@v1#subdirectory=sub
-e ./mine
"""

# For each project: the files that its user wrote, and the commands that wrote the rest.
PROJECTS = {
    "cuda": (
        {"requirements.txt": "torch==2.7.1\nxformers\naccelerate\nbitsandbytes==0.45.5\n"},
        [
            ["init", *A100],
            ["lock"],
            ["lock", "--gpu", "RTX 4090", "--gpu", "RTX 3060", "--driver", "570.86", "--python", "3.12"],
            ["export", "LOCK", "--format", "pylock", "-o", "pylock.toml"],
            ["export", "LOCK", "--format", "requirements", "-o", "exported.txt"],
        ],
    ),
    "zluda": (
        {"requirements.txt": "torch==2.7.1\nxformers\nbitsandbytes\n"},
        [["lock", "--gpu", "RX 6800", *WINDOWS, "--zluda", "3.9.5"]],
    ),
    "unlisted": (
        {"requirements.txt": "torch==7.0.0\nxformers==3.0\n"},
        [["lock", *A100, "--allow-unlisted"]],
    ),
    "sources": (
        {
            "list.txt": SOURCES,
            "bounds.txt": "brush<2\n",
            "more-bounds.txt": "easel<2\n",
            "pyproject.toml": PYPROJECT + '\n[tool.lora-env]\nvenv = "env"\n',
            "mine/pyproject.toml": '[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["easel"]\n',
        },
        [
            [
                *("lock", "linter", "-r", "list.txt", "-c", "more-bounds.txt", "--gpu", "cpu", *LINUX),
                *("--extra", "gui", "--group", "dev", "--pre", "--no-torchvision", "--loosen"),
                *("--exclude-newer", "2025-06-01", "--allow-source-build", "flash-attn"),
            ]
        ],
    ),
    "settings": (
        {
            "lora-env.toml": EVERY_SETTING,
            "pyproject.toml": PYPROJECT,
            "lists/base.txt": "torch==2.7.1\n",
            "lists/bounds.txt": "easel<2\n",
            "lists/linux.txt": "xformers\n",
            "ours/rules/ours.toml": RULES,
        },
        [["lock", "--all"]],
    ),
    "matrix": (
        {
            "lora-env.toml": 'matrix = "ours"\ntorchvision = false\n',
            "requirements.txt": "torch==7.1.0\npainter\n",
            "train.log": "Traceback (most recent call last):\nPaintError: the tin is empty\n",
            "ours/rules/ours.toml": RULES,
            "ours/signatures/ours.toml": SIGNATURES,
            "ours/gpus/ours.toml": GPUS,
        },
        [
            ["matrix", "add", "torch==7.1.0", "--matrix", "ours"],
            ["matrix", "verify", "torch==7.1.0", "--install", "--matrix", "ours"],
            ["lock", "--gpu", "Imaginary 77", *LINUX],
        ],
    ),
    "venv": ({"requirements.txt": "painter\n"}, [["lock", "--gpu", "cpu"], ["sync"]]),
    "venv-with-hook": (
        {
            "lora-env.toml": 'matrix = "ours"\ntorchvision = false\ngpu = "RX 6700 XT"\n',
            "requirements.txt": "torch==9.0\n",
            "ours/stacks/ours.toml": ROCM_STACK,
        },
        [["lock"], ["sync", "--gpu", "RX 6700 XT"]],
    ),
}

# For some projects: commands to run there afterwards, whose exit codes and JSON keys are recorded.
ANSWERS = {
    "cuda": [
        ["lock"],
        ["lock", "--check"],
        ["lock", "torch==2.5.1", "torchvision==0.22.1"],
        ["lock", "--no-such-flag"],
        ["check", "LOCK"],
        ["check", "LOCK", "--gpu", "GTX 780"],
        ["check", "--freeze", "requirements.txt", *A100],
        ["export", "LOCK", "--format", "pylock", "-o", "pylock.again.toml"],
        ["init", "--force", *A100],
        ["cache", "dir"],
        ["cache", "clean"],
    ],
    "zluda": [["lock", "--gpu", "RX 6800", *WINDOWS, "--zluda", "3.9.5"], ["detect"]],
    "unlisted": [["lock", *A100, "--allow-unlisted"]],
    "settings": [["lock", "--all"]],
    "matrix": [
        ["explain", "train.log"],
        ["matrix", "list", "torch==7.1.0", *A100],
        ["matrix", "show", "torch7.1.0-cu128-linux-x86_64", *A100],
        ["matrix", "gpus", *A100],
        ["matrix", "add", "torch==7.0.0", "--matrix", "more"],
        ["matrix", "verify", "torch==7.0.0", "--matrix", "more"],
        ["matrix", "diff", "ours", "more", *A100],
        ["matrix", "lint", "ours"],
        ["matrix", "site", "site", *A100],
    ],
    "venv": [
        ["lock", "--gpu", "cpu"],
        ["sync", "--dry-run"],
        ["sync"],
        ["sync"],
        ["check", "--gpu", "cpu"],
        ["check", "--gpu", "cpu", "--fix", "--yes"],
        ["download", "-o", "wheels"],
    ],
}


class Released(Project):
    """A project whose commands are the release's."""

    fork_server = None

    def start(self, *arguments, **options):
        command = [os.environ["RELEASE_PYTHON"], "-m", "lora_env", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.root, env=self.environment, **pipes, **options)

    def with_lock(self, arguments):
        """Return the arguments, with the path of the first lock in place of "LOCK"."""
        return [f"lockfiles/{self.lockfiles[0].name}" if word == "LOCK" else word for word in arguments]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_packages(release, index):
    """Save the files that the index serves, so that no later change to the tests' helpers alters a hash."""
    on_linux = "; sys_platform == 'linux'"
    index.wheel("torch", "2.7.1", [f"triton==3.3.1{on_linux}"])
    index.wheel("torchvision", "0.22.1", ["torch==2.7.1", "numpy"])
    index.wheel("xformers", "0.0.31", ["torch==2.7.1", "numpy"])
    index.wheel("triton", "3.3.1")
    index.wheel("accelerate", "1.6.0", ["torch>=2", "numpy"])
    index.wheel("bitsandbytes", "0.45.5", ["torch"])
    index.wheel("numpy", "2.2.6", files={"numpy/__init__.py": "def ones(*size, dtype): pass"})
    index.wheel("painter", "1.0", ["brush"])
    for name in ("brush", "easel"):
        index.wheel(name, "1.0")
        index.wheel(name, "2.0")
    # The linter, and what the recorded Windows wheels of torch and torchvision need.
    for name in (
        "linter",
        "filelock",
        "fsspec",
        "jinja2",
        "networkx",
        "pillow",
        "sympy",
        "typing-extensions",
    ):
        index.wheel(name, "99.0")
    index.wheel("setuptools", "80.0.0")
    # The rest of the default preset.
    for name in [
        "diffusers",
        "transformers",
        "peft",
        "safetensors",
        "datasets",
        "ftfy",
        "sentencepiece",
        "tensorboard",
    ]:
        index.wheel(name, "99.0")
    index.sdist("built", "1.0", ["brush"])
    for name, folder in (("private", "private"), ("linked", "links"), ("onefile", "files")):
        index.wheel(name, "1.0", at=folder)
    publish(index, 0, pythons=("3.11",))
    files = {
        "torch/__init__.py": TORCH,
        "torch/version.py": "cuda = '12.8'",
        "torch/include/ATen/cuda/CUDAConfig.h": "code=sm_80;code=sm_90",
    }
    index.wheel("torch", "7.1.0", tag=f"cp311-cp311-{MANYLINUX}", files=files)
    index.wheel("torch", "9.0+rocm9.0", at="whl/rocm9.0")
    for folder, projects in index.folders.items():
        write(release / "index" / folder, {n: f.data for page in projects.values() for n, f in page.items()})
    index.folders.clear()
    write(release / "repository" / "sub", project_files("tools", "1.0", ["brush"]))


def make_whole(folder):
    """Lend the folder what makes it a matrix by itself, and return those files.

    `matrix verify` then leaves out the shipped builds, whose wheels the local index lacks.
    """
    shipped = Path(os.environ["RELEASE_PYTHON"]).parents[2] / "matrices"
    names = ["catalog.toml", "zluda.toml", *(f"gpus/{path.name}" for path in (shipped / "gpus").iterdir())]
    files = {name: (shipped / name).read_bytes() for name in names}
    files["sources/plan.toml"] = (shipped / "sources" / "plan.toml").read_bytes().partition(b"[[flavour]]")[0]
    write(folder, files)
    for name in ("builds", "stacks"):
        (folder / name).mkdir()
    return [folder / name for name in files]


def keep_venv(project):
    """Reduce the venv to lora-env's own files and the locked packages, in `venv/`."""
    site, kept = project.venv.site_packages, project.root / "venv"
    shutil.copytree(
        site, kept / "site-packages", ignore=shutil.ignore_patterns("pip*", "_virtualenv*", "*cache*")
    )
    shutil.copy(project.venv.path / "lora-env.json", kept)
    stamp = json.dumps(
        json.loads((project.venv.path / "lora-env-stamp.json").read_bytes()), ensure_ascii=False
    )
    checkout = Path(os.environ["RELEASE_PYTHON"]).parents[2]
    for path, word in ((project.root, "<project>"), (checkout, "<checkout>"), (sys.base_prefix, "<python>")):
        stamp = stamp.replace(str(path), word)
    assert not re.search(r'"/', stamp), "a path of this machine is left in the stamp"
    write(kept, {"lora-env-stamp.json": stamp})
    shutil.rmtree(project.venv.path)


def test_record(project, index, tmp_path):
    release = Path(__file__).parent / os.environ["RELEASE"]
    release.mkdir()
    write_packages(release, index)
    serve(release, project, index)
    recorded = {}
    for name, (files, commands) in PROJECTS.items():
        released = Released(tmp_path / name, project.environment)
        write(released.root, files)
        recorded[name] = {"written_by": [], "answers": []}
        lent = make_whole(released.root / "ours") if name == "matrix" else []
        for command in commands:
            ok(released.run(*released.with_lock(command)))
            recorded[name]["written_by"].append(released.with_lock(command))
        for path in lent:
            path.unlink()
        if released.venv.exists:
            keep_venv(released)
        shutil.copytree(released.root, release / "projects" / name)

        again = Released(tmp_path / f"{name}-again", project.environment)
        copy_into(again, released.root)
        for command in map(again.with_lock, ANSWERS.get(name, ())):
            result = again.run(*command, "--json")
            answer = {"command": command, "exit_code": result.code, "keys": sorted(keys_in(result.json))}
            recorded[name]["answers"].append(answer)
    script = [os.environ["RELEASE_PYTHON"], "-I", interface.__file__]
    facts = subprocess.run(script, capture_output=True, check=True).stdout
    write(release, {"commands.json": json.dumps(recorded, indent=1) + "\n", "interface.txt": facts})

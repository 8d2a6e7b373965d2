"""Advice is tested by following it: each command and option is taken from the output, and has to help.

The advice that only real packages can put to the test is followed in logs/test_broken_venvs.py, and
advice that is more than a change to the refused command in test_advice_in_steps.py.
"""

import io
import re
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from lora_env.logs.explain import explain
from lora_env.logs.places import place_on_this_machine
from lora_env.machine.host import host_arch, host_python
from support.advice import follow, run_line, ways_in
from support.explain_logs import explained, shipped, traceback
from support.fake_binaries import elf
from support.fake_environment import torch_files, vision_files
from support.fake_index import metadata_text, project_files, wheel_bytes
from support.fake_releases import fatbin, publish
from support.installing import Runtime, lock, new_venv, ok, versions_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds")

A100 = ("NVIDIA A100-SXM4-40GB", "8.0", "570.86")
RTX_5090 = ("NVIDIA GeForce RTX 5090", "12.0", "570.86")


def bitsandbytes_files(*cudas):
    return {f"bitsandbytes/libbitsandbytes_cuda{cuda}.so": fatbin((2, 80), (1, 80)) for cuda in cudas}


def put(venv, *pins):
    """Unpack stand-ins into a venv. A label such as +cpu also goes where real builds have it."""
    for name, version in (pin.split("==") for pin in pins):
        cuda = re.search(r"\+cu(\d\d)(\d)", version)
        files = {}
        if "+" in version and name == "torch":
            files = torch_files(version, cuda and f"{cuda[1]}.{cuda[2]}")
        elif "+" in version and name == "torchvision":
            files = vision_files(version, cuda and int(f"{cuda[1]}0{cuda[2]}0"))
        elif name == "bitsandbytes":
            files = bitsandbytes_files("124")
        wheel = wheel_bytes(name, version, metadata_text(name, version), files=files)
        zipfile.ZipFile(io.BytesIO(wheel)).extractall(venv.site_packages)
    return venv


@dataclass
class Refused:
    """A command that is refused or warns, and the words of its advice.

    The advice holds an option to drop or options to pass, or else commands to run first. `value` is what the
    user has to think of where the advice names an option alone.
    """

    command: str
    advice: str
    value: str = ""
    files: dict[str, str] = field(default_factory=dict)
    setup: Callable = lambda project, index: None

    @property
    def commands(self):
        return ways_in(self.advice)[0] if self.advice.startswith("`lora-env") else []

    def steps(self, output):
        """Return the commands that follow the advice. The last is the first one again, with its changes."""
        command = f"lora-env {self.command}"
        if printed := re.findall("Refresh it: (.+)", output) or self.commands:
            return [*printed, command]
        options = re.findall(r"(?<![\w-])--?[a-z][a-z-]*(?: [a-z0-9][\w.-]*)?", self.advice)
        if self.advice.endswith("to `lora-env lock`"):
            return [f"lora-env lock {options[0]}", command]
        if re.match("[Dd]rop|.*without", self.advice):
            return [re.sub(rf" {options[0]}(?: [^- ]\S*)?", "", command)]
        return [" ".join([command, *options, self.value]).strip()]


def listing(text, **files):
    return {"requirements.txt": text, **files}


def locked(text="brush", *options, then=lambda project, index: None):
    def setup(project, index):
        lock(project, text, *options)
        then(project, index)

    return setup


def wheel(*arguments, **options):
    return lambda project, index: index.wheel(*arguments, **options)


def sdist(*arguments, **options):
    return lambda project, index: index.sdist(*arguments, **options)


def republish(project, index):
    index.wheel("brush", "1.0", files={"brush/more.py": ""})


def withdraw(project, index):
    del index.folders["simple"]["brush"]
    index.wheel("brush", "1.1")


def lose_a_name(project, index):
    index.wheel("old", "1.0", ["brush"], files={"old/__init__.py": "import brush\nbrush.gone\n"})
    index.wheel("brush", "0.9", files={"brush/__init__.py": "gone = 1"})
    project.write("train.py", "import old")
    lock(project, "old==1.0", "--upgrade")


def two_old(project, index):
    index.wheel("easel", "1.0", uploaded="2018-06-01")
    index.wheel("paint", "1.0", uploaded="2018-07-01")


def synced(then):
    def setup(project, index):
        ok(project.sync())
        then(project, index)

    return locked(then=setup)


def with_card(card, text, *options):
    def setup(project, index):
        project.write("requirements.txt", text)
        ok(project.lock(*options))
        project.plug_in(card)

    return setup


def outdate(project, index):
    project.write("requirements.txt", "brush\nnumpy")


def with_venv(*pins, at=".venv"):
    return lambda project, index: put(new_venv(project.root / at), *pins)


DRIFTED = ("torch==2.5.1", "torchvision==0.21.0", "numpy==1.26.4")
FOR_WINDOWS = locked("brush", "--os", "windows")
LOCK = f"lockfiles/linux-{host_arch()}-cpu-any-py{host_python()}.toml"
TARGETS = 'targets = [{ gpu = "cpu" }, { gpu = "cpu", os = "windows" }]'
OTHER_TAG = "cp310-cp310-manylinux2014_x86_64"

REFUSED = {
    "pins that clash": Refused("lock --gpu a100 torch==2.5.1 torchvision==0.21.0", "--loosen"),
    "a torch for older Pythons": Refused(
        "lock --gpu a100 --python 3.13 torch==2.1.2", "pass --python", "3.11"
    ),
    "a release for later Pythons": Refused(
        "lock --python 3.11 late", "Pass --python", "3.13", setup=wheel("late", "1.0", python=">=3.13")
    ),
    "a wheel for one Python": Refused(
        "lock --python 3.11 native", "pass --python", "3.10", setup=wheel("native", "1.0", tag=OTHER_TAG)
    ),
    "a project for later Pythons": Refused(
        "lock --python 3.11",
        "Pass another --python",
        "3.12",
        {"pyproject.toml": '[project]\nname="p"\nrequires-python=">=3.12"\ndependencies=["brush"]'},
    ),
    "no Python version": Refused("lock brush --python three", "--python 3.11"),
    "a release after the date": Refused(
        "lock new --exclude-newer 2020-01-01",
        "Give --exclude-newer",
        "2025-01-01",
        setup=wheel("new", "1.0", uploaded="2024-01-01"),
    ),
    "no pin to take a date from": Refused("lock brush --exclude-newer auto", "--exclude-newer 2024-01-27"),
    "a build that is forbidden": Refused(
        "lock built --no-build", "drop --no-build", setup=sdist("built", "1.0")
    ),
    "a folder that may not be built": Refused(
        "lock ./mine --no-build",
        "drop --no-build",
        files={f"mine/{name}": text for name, text in project_files("mine", "1.0").items()},
    ),
    "lists of other names": Refused("lock", "-r my-requirements.txt", files={"my-requirements.txt": "brush"}),
    "a backend for other cards": Refused("lock brush --gpu a100 --backend rocm", "Drop --backend"),
    "a backend for another OS": Refused("lock brush --backend zluda --os linux", "Pass --os windows"),
    "another OS and no GPU": Refused("lock brush --os windows", "--gpu cpu"),
    "a processor without builds": Refused(
        "lock brush --gpu cpu --os windows --arch riscv64", "Pass --arch x86_64"
    ),
    "no ZLUDA version": Refused("lock brush --gpu gfx1100 --zluda new", "--zluda 3.9.5"),
    "a venv and nothing to do with it": Refused(
        "lock brush --venv .venv", "Add --reuse", setup=with_venv("numpy==1.26.4")
    ),
    "a Python that is not the venv's": Refused(
        "lock brush --reuse --venv .venv --python 3.14", "Drop --python", setup=with_venv("numpy==1.26.4")
    ),
    "an empty cache": Refused("lock brush --offline", "Run the command without --offline"),
    "settings that exist": Refused("init", "pass --force", files=listing("brush", **{"lora-env.toml": ""})),
    "no lock to check": Refused("lock --check", "without --check", files=listing("brush")),
    "a stale lock, checked": Refused("lock --check", "Refresh it", setup=locked(then=outdate)),
    "a stale lock, synced": Refused("sync --locked", "Refresh it", setup=locked(then=outdate)),
    "a target without a lock": Refused(
        "lock --check",
        "`lora-env lock --all`",
        setup=locked(then=lambda project, index: project.write("lora-env.toml", TARGETS)),
    ),
    "a list that is gone": Refused(
        "sync --locked",
        "drop --locked",
        setup=locked(then=lambda project, index: (project.root / "requirements.txt").unlink()),
    ),
    "a package that the lock lacks": Refused(
        f"check --venv .venv {LOCK}",
        "`lora-env sync --exact`",
        setup=synced(lambda project, index: put(project.venv, "extra==1.0")),
    ),
    "a venv behind its lock": Refused(
        f"check --venv .venv {LOCK}", "`lora-env sync`", setup=locked(then=with_venv("brush==0.1"))
    ),
    "a GPU extension to compile": Refused(
        "lock --gpu a100 torch==2.10.0 mamba-ssm",
        "--allow-source-build mamba-ssm",
        setup=sdist("mamba-ssm", "2.0"),
    ),
    "a torch that the matrix lacks": Refused(
        "lock --gpu a100 --python 3.11 torch==7.0.0",
        "--allow-unlisted",
        setup=lambda project, index: publish(index, 0),
    ),
    "an old list": Refused("lock brush==1.0 easel==1.0 paint==1.0", "--exclude-newer auto", setup=two_old),
    "no lock": Refused("sync --locked", "`lora-env lock`", files=listing("brush")),
    "a lock for another OS": Refused("sync --locked", "`lora-env lock`", setup=FOR_WINDOWS),
    "nothing to download": Refused("download -o wheels", "`lora-env lock`", files=listing("brush")),
    "a lock for an older card": Refused(
        "sync --locked --no-import-test",
        "`lora-env lock`",
        setup=with_card(RTX_5090, "torch<2.11", "--gpu", "1080"),
    ),
    "a file that changed": Refused("sync", "`lora-env lock -P brush`", setup=locked(then=republish)),
    "a file that is gone": Refused("sync", "`lora-env lock -P brush`", setup=locked(then=withdraw)),
    "a start that fails": Refused("sync", "`lora-env sync --repair`", setup=lose_a_name),
    "an update that fails to start": Refused("sync", "--no-import-test", setup=synced(lose_a_name)),
    "a locked build that is forbidden": Refused(
        "sync --no-build",
        "Drop --no-build",
        setup=lambda project, index: (index.sdist("built", "1.0"), lock(project, "built")),
    ),
    "a folder that is no venv": Refused("sync", "with --venv", "other", {".venv/mine.txt": ""}, locked()),
    "a Python that is not installed": Refused(
        "sync", f"`--python {host_python()}` to `lora-env lock`", setup=locked("brush", "--python", "3.14")
    ),
    "no venv to run in": Refused("run -- python -c pass", "`lora-env sync`", setup=locked()),
    "no venv to check": Refused("check", "Pass --venv", "env", setup=with_venv("brush==1.0", at="env")),
    "a venv with a fault": Refused(
        "check --venv env --gpu a100",
        "--fix`, with the same options",
        setup=with_venv(*DRIFTED, at="env"),
    ),
    "a release older than the Python": Refused(
        "lock --python 3.13 native==1.0",
        "--allow-source-build native",
        setup=lambda project, index: (
            index.wheel("native", "1.0", tag=OTHER_TAG),
            index.sdist("native", "1.0"),
        ),
    ),
    "an import that is missing": Refused(
        "lock",
        "--no-import-check",
        files=listing("brush==1.0", **{"train.py": "from brush import gone"}),
    ),
    "a project that cannot be read": Refused(
        "lock",
        "pass --no-project",
        files={
            **project_files("mine", "1.0", backend_code="raise SystemExit('no')"),
            "pyproject.toml": project_files("mine", "1.0")["pyproject.toml"]
            + '[project]\nname="mine"\ndynamic=["version"]\ndependencies=["brush"]',
        },
    ),
    "an addition to compile": Refused(
        "add mamba-ssm --no-sync",
        "--allow-source-build mamba-ssm",
        setup=locked(then=sdist("mamba-ssm", "2.0")),
    ),
    "no lock to ask": Refused("why brush", "`lora-env lock`", files=listing("brush")),
    "a package to ask about that is not locked": Refused("why numpy", "`lora-env add numpy`", setup=locked()),
    "the project's package, removed": Refused("remove brush", "Pass --project", setup=locked("brush\nnumpy")),
    "a repair that was not agreed to": Refused(
        "check --gpu a100 --fix", "Pass --yes", setup=with_venv(*DRIFTED)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_command_succeeds_once_its_advice_is_followed(project, pypi, name):
    case = REFUSED[name]
    pypi.wheel("brush", "1.0", uploaded="2019-01-01")
    for file, text in case.files.items():
        project.write(file, text)
    case.setup(project, pypi)
    refused = run_line(project, f"lora-env {case.command}", answer="")
    output = refused.out + refused.err
    assert case.advice in output, output
    healthy = follow(project, case.steps(output))
    assert case.advice not in healthy.out + healthy.err


@dataclass
class Fault:
    """A venv with a fault, the machine's card, and the signatures of the messages that the fault gives."""

    pins: str
    signatures: str
    card: tuple[str, str, str] = A100


FAULTS = {
    "a CPU torch": Fault(
        "torch==2.10.0+cpu",
        "torch-without-cuda xformers-beside-cpu-torch cpu-torch-named cpu-torch-beside-a-card",
    ),
    "a CPU torchvision": Fault("torch==2.10.0 torchvision==0.25.0+cpu", "torchvision-without-cuda"),
    "another torch's torchvision": Fault(
        "torch==2.5.1 torchvision==0.21.0",
        "torchvision-operators torchvision-image-symbol extension-uses-other-torch companion-pins-torch",
    ),
    "another torch's torchaudio": Fault(
        "torch==2.5.1 torchaudio==2.6.0",
        "torchaudio-not-loaded torch-symbol torch-library-missing extension-not-loaded extension-procedure",
    ),
    "another torch's xformers": Fault(
        "torch==2.5.1 xformers==0.0.30", "xformers-other-torch xformers-not-loaded xformers-no-operator"
    ),
    "another CUDA's xformers": Fault("torch==2.5.1 xformers==0.0.29.post1+cu118", "xformers-other-cuda"),
    "another CUDA's torchvision": Fault(
        "torch==2.5.1 torchvision==0.20.1+cu118", "companion-other-cuda cuda-library-missing"
    ),
    "a ROCm torchvision": Fault("torch==2.5.1 torchvision==0.20.1+rocm6.2", "companion-for-rocm"),
    "a card that is too new": Fault(
        "torch==2.5.1 xformers==0.0.29.post1", "torch-lacks-architecture no-kernel-image", RTX_5090
    ),
    "a driver that is too old": Fault("torch==2.10.0+cu130", "driver-too-old driver-before-cuda-13"),
    "another cuDNN's jax": Fault(
        "torch==2.5.1 nvidia-cudnn-cu12==9.1.0.70 jax==0.6.2 jax-cuda12-plugin==0.6.2", "jax-newer-cuda"
    ),
    "another torch's triton": Fault("torch==2.5.1 triton==3.6.0", "triton-other-release"),
    "a bitsandbytes for an older triton": Fault(
        "torch==2.6.0 triton==3.2.0 bitsandbytes==0.44.0", "triton-ops"
    ),
    "a bitsandbytes for older CUDAs": Fault(
        "torch==2.10.0 bitsandbytes==0.44.0", "bitsandbytes-library bitsandbytes-setup bitsandbytes-import"
    ),
}


def advice_for(signature_id, venv):
    """Return what `explain` advises for a signature's own example, in a log that shows the venv."""
    signature = next(signature for signature in shipped()[0] if signature.id == signature_id)
    log = f'File "{venv.site_packages}/tqdm/std.py", line 1, in f\nUserWarning: slow\n{signature.examples[0]}'
    log = log.replace(" /v/", f" {venv.site_packages}/")
    findings = explain(io.BytesIO(log.encode()), *shipped(), place_on_this_machine).findings
    return next(finding.fix for finding in findings if finding.id == signature.finding)


def test_every_signature_that_advises_a_repair_has_a_fault_here():
    advising = {signature.id for signature in shipped()[0] if "check --fix" in " ".join(signature.fixes)}
    assert advising == {name for fault in FAULTS.values() for name in fault.signatures.split()}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_repair_that_explain_advises_exists_and_works(project, pypi, name):
    fault = FAULTS[name]
    pypi.wheel("torchaudio", "2.5.1", ["torch==2.5.1"])
    pypi.wheel("xformers", "0.0.34", ["torch==2.10.0"], files={"xformers/ops.py": ""})
    pypi.wheel("bitsandbytes", "0.45.5", ["torch"], files=bitsandbytes_files("124", "128"))
    project.plug_in(fault.card)
    venv = put(new_venv(project.root / "env"), *fault.pins.split(), "numpy==1.26.4", "setuptools==80.0.0")
    ways = (way for signature in fault.signatures.split() for way in ways_in(advice_for(signature, venv)))
    (command,) = {way[0] for way in ways if "--fix" in way[0]}
    repaired = follow(project, [f"{command} --json"])
    assert repaired.json["fix"]["applied"] and not repaired.ids()


# The signature, the packages in the venv and the list, a word of the way to take, and what it has to leave.
OTHER_WAYS = [
    ("triton-missing", "accelerate==1.6.0", "lock", {"accelerate": "1.6.0", "triton": "3.6.0"}),
    (
        "torchvision-functional-tensor",
        "accelerate==1.6.0",
        "lock",
        {"accelerate": "1.6.0", "torchvision": "0.16.2"},
    ),
    ("torch-lacks-architecture", "accelerate==1.6.0", "lock", {"torch": "2.10.0"}),
    ("onnxruntime-cuda", "torch==2.10.0 onnxruntime-gpu==1.18.1", "pip", {"onnxruntime-gpu": "1.23.2"}),
    ("onnxruntime-for-cpu", "onnxruntime==1.23.2", "pip", {"onnxruntime": None, "onnxruntime-gpu": "1.32.0"}),
    ("jax-newer-cuda", "jax==0.6.2 jaxlib==0.6.2", "pip", {"jax": None, "jaxlib": None}),
    ("torch-symbol", "torch==2.10.0 flash-attn==2.5.8", "pip", {"flash-attn": None}),
    (
        "bitsandbytes-wanted",
        "torch==2.10.0 bitsandbytes==0.44.0",
        "pip",
        {"bitsandbytes": "0.45.5", "torch": "2.10.0"},
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signature", "pins", "word", "after"), OTHER_WAYS, ids=[row[0] for row in OTHER_WAYS]
)
def test_the_other_commands_of_explain_mend_the_venv_that_failed(project, pypi, signature, pins, word, after):
    pypi.wheel("bitsandbytes", "0.45.5", ["torch"], files=bitsandbytes_files("124", "128"))
    project.plug_in(A100)
    project.write("requirements.txt", pins.replace(" ", "\n"))
    venv = put(new_venv(project.root / "env"), *pins.split())
    follow(project, next(way for way in ways_in(advice_for(signature, venv)) if f" {word}" in way[0]))
    assert {name: versions_in(venv).get(name) for name in after} == after
    ok(project.run("check", "--venv", venv.path))


@pytest.mark.slow
def test_a_notebook_whose_log_shows_no_folder_is_repaired(project, pypi):
    notebook = Runtime(project)
    notebook.plug_in(A100)
    put(notebook.venv, *DRIFTED, "setuptools==80.0.0")
    notebook.environment.pop("VIRTUAL_ENV", None)
    notebook.environment.pop("CONDA_PREFIX", None)
    log = "Cell In[3], line 1\nRuntimeError: operator torchvision::nms does not exist"
    (way,) = ways_in(explained(log).findings[0].fix)
    follow(notebook, way)
    assert notebook.installed["torchvision"] == "0.20.1"


@pytest.mark.parametrize(
    "options",
    [("--gpu", "a100", "--driver", "390.1"), ("--gpu", "cpu", "--run")],
    ids=["no stack", "a failed step"],
)
def test_check_offers_no_repair_where_there_is_none(project, options):
    put(new_venv(project.venv.path), "torch==2.10.0", "numpy==2.2.6")
    result = project.run("check", *options)
    assert result.code == 1 and "--fix" not in result.out


def test_check_offers_no_repair_for_an_add_on_that_no_known_build_replaces(project):
    site = put(new_venv(project.venv.path), "torch==2.5.1+cpu", "numpy==2.2.6").site_packages
    (site / "torch" / "lib").mkdir()
    (site / "torch" / "lib" / "libtorch_cpu.so").write_bytes(elf())
    with (site / "torch-2.5.1+cpu.dist-info" / "RECORD").open("a") as record:
        record.write("torch/lib/libtorch_cpu.so,,\n")
    files = {"fused/__init__.py": "from . import _C", "fused/_C.so": elf(["libtorch_cuda.so"])}
    zipfile.ZipFile(
        io.BytesIO(wheel_bytes("fused", "1", metadata_text("fused", "1"), files=files))
    ).extractall(site)
    result = project.run("check", "--gpu", "cpu")
    assert result.code == 1 and "fused" in result.out and "--fix" not in result.out


@pytest.mark.parametrize("triton", ["3.1.0", "3.1.1"], ids=["torch's own", "one that is nearly that"])
def test_explain_offers_no_repair_that_the_venv_here_has_no_need_of(project, pypi, triton):
    project.plug_in(A100)
    project.write("requirements.txt", "torch==2.5.1")
    venv = put(new_venv(project.root / "venv"), "torch==2.5.1", f"triton=={triton}", "numpy==1.26.4")
    error = "ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler'"
    log = project.write("log.txt", traceback(error, f"{venv.site_packages}/torch/x.py in <module>"))
    (way,) = ways_in(project.run("explain", "--offline", "--json", log).json["findings"][0]["fix"])
    assert "--fix" not in way[0]
    follow(project, way)
    assert versions_in(venv)["triton"] == "3.1.0"


@pytest.mark.parametrize(("driver", "word"), [("470.82", "matrix gpus"), ("570.86", "--fix")])
def test_explain_offers_no_repair_for_a_machine_that_no_build_serves(project, driver, word):
    error = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    log = project.write(
        "log.txt", f"Nvidia driver version: {driver}\nGPU 0: NVIDIA GeForce RTX 5090\n{traceback(error)}"
    )
    (way,) = ways_in(project.run("explain", "--offline", "--json", log).json["findings"][0]["fix"])
    assert word in way[0]


def test_a_repair_that_finds_no_fault_says_what_to_try_next(project):
    put(new_venv(project.venv.path), "numpy==2.2.6")
    assert "add --run" in ok(project.run("check", "--gpu", "cpu", "--fix")).out


@pytest.mark.slow
def test_a_failed_sync_advises_no_command_for_its_scratch_folder(project, index):
    index.wheel("brush", "1.0", files={"brush/__init__.py": "raise RuntimeError('Found no NVIDIA driver')"})
    project.write("train.py", "import brush")
    lock(project, "brush")
    fixes = " ".join(finding["fix"] for finding in project.sync().json["findings"])
    assert "`lora-env check`" in fixes and "--venv" not in fixes


@pytest.mark.slow
def test_another_python_is_taken_although_the_old_one_has_a_lock(project, index):
    index.wheel("brush", "1.0")
    lock(project, "brush")
    advice = explained("ImportError: cannot import name 'Self' from 'typing'").findings[0].fix
    setting, file = re.search(r"put (.+) into .* (\S+toml)", advice).groups()
    project.write(file, setting)
    lock_again, sync = ways_in(advice)[0]
    assert "py3.12.toml" in follow(project, [lock_again, f"{sync} --dry-run"]).out

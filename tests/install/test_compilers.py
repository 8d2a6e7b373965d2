"""A compiler is demanded only where the build needs it."""

import sys

import pytest

from lora_env.distributions.source_trees import torch_evidence
from support.installing import ok


@pytest.mark.parametrize(
    ("files", "compiles"),
    [
        ({"setup.py": "import torch"}, "nothing"),
        ({"setup.py": "import torch", "env/pyvenv.cfg": "", "env/lib/kernel.cu": ""}, "nothing"),
        ({"setup.py": "CppExtension('a', [])"}, "c++"),
        ({"setup.py": "import torch", "src/a.cpp": ""}, "c++"),
        ({"setup.py": "CUDAExtension('a', [])"}, ""),
        ({"setup.py": "import torch", "src/a.cu": ""}, ""),
    ],
)
def test_what_a_build_compiles(tmp_path, files, compiles):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert torch_evidence(tmp_path).compiles == compiles


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds")
def test_deepspeed_installs_with_no_compiler(project, pypi):
    for name in ("wheel", "ninja", "packaging"):
        pypi.wheel(name, "70.0")
    pypi.sdist("deepspeed", "0.18.0", files={"csrc/adam.cu": ""})
    project.write("requirements.txt", "torch==2.6.0\ndeepspeed\n")
    project.environment.update(CXX="no-such-compiler", CUDA_HOME=str(project.root))
    assert "source-build" not in ok(project.sync("--gpu", "a100")).ids("warning")
    assert "deepspeed" in project.installed

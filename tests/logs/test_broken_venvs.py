"""Venvs that are broken with PyPI's packages: the first advice of `explain` makes each script start."""

import os
import shutil
import sys
from dataclasses import dataclass

import pytest

from lora_env.environment.venvs import Venv
from lora_env.install.destination.pythons import find_python
from support.advice import follow, ways_in
from support.installing import call, ok, uv

pytestmark = pytest.mark.live


@dataclass
class Broken:
    listed: str
    """The program's requirements."""
    drift: str
    """What was installed over them later, without regard to any bound."""
    script: str
    cause: str = "library-mismatch"
    python: str = "3.11"


BROKEN = {
    "a removed name": Broken("flask==2.0.3", "werkzeug==3.0.6", "import flask"),
    "a removed name that a signature knows": Broken(
        "diffusers==0.25.0", "huggingface-hub==0.30.2", "import diffusers"
    ),
    "a removed submodule": Broken("requests-toolbelt==0.10.1", "urllib3==2.2.3", "import requests_toolbelt"),
    "a removed attribute": Broken(
        "pillow==10.4.0", "", "from PIL import Image\nImage.ANTIALIAS, Image.LINEAR, Image.CUBIC"
    ),
    "a removed method": Broken(
        "pillow==10.4.0",
        "",
        "from PIL import ImageDraw, ImageFont\n"
        "ImageFont.load_default().getsize('a')\nImageDraw.ImageDraw.textsize",
    ),
    "a name that came later": Broken(
        "pydantic==2.10.6", "typing-extensions==4.5.0", "from pydantic import BaseModel"
    ),
    "a missing package": Broken("tqdm", "", "import yaml"),
    "a stated bound": Broken("transformers==4.44.2", "tokenizers==0.21.0", "import transformers"),
    "NumPy 2 under an old wheel": Broken("pandas==2.0.3", "numpy==2.2.6", "import pandas", "numpy-abi"),
    "a pickle from NumPy 2": Broken(
        "numpy==1.24.4",
        "",
        r"import pickle; pickle.loads(b'cnumpy._core.multiarray\n_reconstruct\n.')",
        "numpy-abi",
    ),
    "a name that NumPy 2 removed": Broken("nptyping==2.5.0", "numpy==2.2.6", "import nptyping"),
    "an alias that NumPy 1.24 removed": Broken("numpy==1.26.4", "", "import numpy as np\nnp.float"),
    "protobuf too new": Broken("tensorboardX==2.4 six", "protobuf==5.29.5", "import tensorboardX"),
    "protobuf too old": Broken(
        "grpcio-health-checking==1.71.0", "protobuf==5.27.5", "from grpc_health.v1 import health_pb2"
    ),
    "protobuf without its builder": Broken(
        "tensorboardX==2.6.2.2", "protobuf==3.19.6", "import tensorboardX"
    ),
    "no pkg_resources": Broken("apscheduler==3.9.1", "setuptools>=82", "import apscheduler"),
    "a changed argument": Broken(
        "openai==1.51.0", "httpx==0.28.1", "import openai\nopenai.OpenAI(api_key='none')"
    ),
    "pydantic 2 under an old library": Broken(
        "fastapi==0.94.0", "pydantic==2.10.6 pydantic-core==2.27.2 annotated-types", "import fastapi"
    ),
    "pydantic 2 under an old program": Broken("pydantic==2.10.6", "", "from pydantic import BaseSettings"),
    "another pydantic-core": Broken("pydantic==2.12.5", "pydantic-core==2.41.4", "import pydantic"),
    "a module that Python removed": Broken("pydub==0.25.1", "", "import pydub", "python-unsupported", "3.13"),
    "a torchvision for another torch": Broken(
        "torch==2.10.0 torchvision==0.25.0", "torchvision==0.24.1", "import torchvision", "torch-mismatch"
    ),
}
NOT_INSTALLABLE = {
    "a conflict": Broken("transformers==4.44.2 huggingface-hub==0.20.1", "", "import transformers"),
    "a failed source build": Broken("pyyaml==6.0", "", "import yaml", "source-build", "3.12"),
}


def new_project(live, broken, *options):
    """Write the program, and make its venv under the name that most launchers give it."""
    venv = Venv(live.root / "venv")
    live.write("requirements.txt", broken.listed.replace(" ", "\n"))
    live.write("train.py", f"{broken.script}\nprint('started')\n")
    if not (python := find_python(broken.python, live.root)):
        pytest.skip(f"Python {broken.python} is not installed")
    ok(uv(live, "venv", "--python", python, venv.path, *options))
    # The venv is activated, so that no advice can reach the Python that runs the tests.
    path = os.pathsep.join([str(venv.python.parent), os.environ["PATH"]])
    live.environment.update(VIRTUAL_ENV=str(venv.path), PATH=path)
    return venv


def follow_explain(live, venv, broken, failed):
    assert failed.code != 0
    answer = ok(live.run("explain", "--json", live.write("run.log", failed.out + failed.err))).json
    finding = answer["findings"][0]
    assert answer["cause"] == broken.cause, failed.err
    first, *others = ways_in(finding["fix"])
    follow(live, first)
    launchers = (way[0].replace("COMMAND", "python train.py") for way in others if "COMMAND" in way[0])
    assert "started" in follow(live, [next(launchers, f'"{venv.python}" train.py')]).out
    shutil.rmtree(venv.path)


@pytest.mark.parametrize("name", BROKEN)
def test_the_script_starts_once_the_advice_is_followed(live, name):
    broken = BROKEN[name]
    if "torch" in broken.listed and sys.platform != "linux":
        pytest.skip("only on Linux are PyPI's builds of torch those of the matrix")
    venv = new_project(live, broken)
    ok(uv(live, "pip", "install", "--python", venv.python, "-r", "requirements.txt"))
    if broken.drift:
        ok(uv(live, "pip", "install", "--python", venv.python, "--no-deps", *broken.drift.split()))
    follow_explain(live, venv, broken, call(live, venv.python, "train.py"))


@pytest.mark.parametrize("name", NOT_INSTALLABLE)
def test_a_failed_install_ends_in_a_script_that_starts(live, name):
    broken = NOT_INSTALLABLE[name]
    venv = new_project(live, broken, "--seed")
    follow_explain(
        live, venv, broken, call(live, venv.python, "-m", "pip", "install", "-r", "requirements.txt")
    )

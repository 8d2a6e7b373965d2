"""Installed environments laid out by hand, with the files in which real builds describe themselves."""

import io
import json
import zipfile

from support.fake_index import metadata_text, wheel_bytes


def torch_files(label, cuda=None):
    return {"torch/version.py": f"__version__ = {label!r}\ncuda = {cuda!r}\nhip = None\n"}


def vision_files(label, cuda=None):
    return {"torchvision/version.py": f"__version__ = {label!r}\n" + (f"cuda = {cuda}\n" if cuda else "")}


def xformers_files(torch, cuda, architectures="7.5 8.0+PTX"):
    record = {"version": {"cuda": cuda, "torch": torch}, "env": {"TORCH_CUDA_ARCH_LIST": architectures}}
    return {"xformers/cpp_lib.json": json.dumps(record)}


class FakeEnvironment:
    def __init__(self, root, os="linux", python="3.11"):
        self.root = root
        self.site = root / ("Lib" if os == "windows" else f"lib/python{python}") / "site-packages"
        self.site.mkdir(parents=True)
        abi = "cp" + python.replace(".", "")
        self.tag = f"{abi}-{abi}-{'win_amd64' if os == 'windows' else 'manylinux2014_x86_64'}"

    def add(self, name, version, requires=(), files=None):
        wheel = wheel_bytes(name, version, metadata_text(name, version, requires), self.tag, files)
        zipfile.ZipFile(io.BytesIO(wheel)).extractall(self.site)
        return self

"""Which imports a walk reports as certainly missing, and how much the trainer needs them."""

import pytest

from lora_env.imports.distributions import Distribution, Reading
from lora_env.imports.roots import main_modules, trainer_code
from lora_env.imports.walk import Need, Packages, walk_imports
from lora_env.target import Target


class InMemory(Distribution):
    def __init__(self, name, files):
        super().__init__(name, "1.0", Reading.of_files(files))
        self.files = files

    def read(self, path):
        return self.files[path].encode()


@pytest.fixture
def walk(tmp_path, matrix):
    def run(caller, provider, *, trainer=None, start=(), os="linux", python="3.11", unread=None):
        for path, text in (trainer or {}).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        files = caller if isinstance(caller, dict) else {"caller/__init__.py": caller}
        distributions = [InMemory("caller", files), InMemory("lib", provider)]
        packages = Packages(distributions=distributions, listed={"caller"}, unread=unread or {})
        target = Target(os=os, arch="x86_64", python=python, backend="cpu")
        return walk_imports(packages, trainer_code(tmp_path, start, {}), target, matrix.catalog)

    return run


def faults(result):
    return [(fault.module, fault.name) for fault in result.missing]


LAZY_TABLE = """
_NAMES = {"core": ["here", "there"]}
def __getattr__(name): ...
if TYPE_CHECKING:
    from .core import here, there
"""
LAZY_STARS = """
from .loader import Lazy
if TYPE_CHECKING:
    from .models import *
else:
    sys.modules[__name__] = Lazy(__name__, globals()["__file__"])
"""
MODELS = {
    "lib/__init__.py": LAZY_STARS,
    "lib/loader.py": "class Lazy: ...",
    "lib/models/__init__.py": "".join(f"from .m{n} import *\n" for n in range(60)),
    **{f"lib/models/m{n}.py": f"class Model{n}: ..." for n in range(60)},
}
LACKING = {
    "a plain module": {"lib/__init__.py": "other = 1"},
    "a mention is no definition": {"lib/__init__.py": "# gone was removed\ndef f():\n    gone = 1"},
    "a star import": {"lib/__init__.py": "from .core import *", "lib/core.py": "from . import *\nother = 1"},
    "__all__ hides it": {
        "lib/__init__.py": "from .core import *",
        "lib/core.py": "__all__ = ['a']\na = gone = 1",
    },
    "a lazy table": {"lib/__init__.py": LAZY_TABLE, "lib/core.py": ""},
    "lazy star imports": MODELS,
    "a declared module that only uses it": {"lib/__init__.py": LAZY_TABLE, "lib/core.py": "torch.gone()"},
}
IN_DOUBT = {
    "defined on one branch": {"lib/__init__.py": "if maybe():\n    gone = 1"},
    "a submodule": {"lib/__init__.py": "", "lib/gone.cp311-win_amd64.pyd": ""},
    "a star import": {"lib/__init__.py": "from .core import *", "lib/core.py": "gone = 1"},
    "a star of compiled code": {"lib/__init__.py": "from ._c import *", "lib/_c.abi3.so": ""},
    "a star of the standard library": {"lib.py": "from os import *"},
    "a growing __all__": {
        "lib.py": "from core import *",
        "core.py": "__all__ = ['a']\n__all__ += ['gone']\ngone = 1",
    },
    "a compiled module": {"lib.cpython-311-x86_64-linux-gnu.so": ""},
    "__getattr__": {"lib.py": "def __getattr__(name): ..."},
    "a forwarding __getattr__": {
        "lib.py": "if TYPE_CHECKING:\n    from a import b\ndef __getattr__(name): ..."
    },
    "globals()": {"lib.py": "def load():\n    globals().update(NAMES)\nload()"},
    "exec": {"lib.py": "exec(CODE)"},
    "a replaced module": {"lib.py": "sys.modules[__name__] = Other()"},
    "a module that is handed over": {"lib.py": "initpkg(__name__, NAMES)"},
    "a lazy table": {"lib/__init__.py": LAZY_TABLE.replace("here", "gone"), "lib/core.py": ""},
    "the last of many lazy modules": {**MODELS, "lib/models/m9.py": "gone = 1"},
    "a lazy helper that knows it": {**MODELS, "lib/loader.py": "Lazy = MOVED = {'gone': 1}"},
    "a lazy helper that computes it": {**MODELS, "lib/loader.py": "def Lazy(n): n.endswith('one')"},
    "listed in __all__": {"lib.py": "__all__ = []\n__all__.append('gone')"},
    "declared in a stub": {"lib/__init__.py": "", "lib/__init__.pyi": "class gone: ..."},
    "compiled beside its source": {"lib.py": "", "lib.cp311-win_amd64.pyd": ""},
    "a lazy module that was not declared": {**MODELS, "lib/models/new.py": "__all__ = ['gone']"},
    "a data folder": {"lib-1.0.data/purelib/lib.py": "gone = 1"},
    "an unparsable module": {"lib.py": "def ("},
}


@pytest.mark.parametrize("provider", LACKING.values(), ids=LACKING)
def test_a_missing_name_is_found(walk, provider):
    (fault,) = walk(
        {"caller/__init__.py": "from . import a", "caller/a.py": "\nfrom lib import gone"}, provider
    ).missing
    assert (fault.reason, fault.place) == ("caller 1.0 imports gone", "caller/a.py:2")
    assert (fault.provider.name, fault.need) == ("lib", Need.NEEDED)


@pytest.mark.parametrize("provider", IN_DOUBT.values(), ids=IN_DOUBT)
def test_a_name_that_may_be_there_is_not_reported(walk, provider):
    assert faults(walk("from lib import gone", provider)) == []


@pytest.mark.parametrize(
    ("provider", "is_missing"),
    [
        ({"lib/__init__.py": "", "lib/other.py": ""}, True),
        (MODELS, True),
        ({"lib/__init__.py": "", "lib/gone/data.txt": ""}, False),
        ({"lib.py": ""}, False),
        ({"lib/__init__.py": "sys.modules[f'lib.{name}'] = other"}, False),
        ({"lib/__init__.py": "sys.meta_path.append(Finder())"}, False),
        ({"lib/__init__.py": "__path__ = extend_path(__path__, __name__)"}, False),
        ({"lib/__init__.py": "from . import old", "lib/old.py": "sys.modules['lib.' + n] = m"}, False),
    ],
)
def test_a_missing_submodule(walk, provider, is_missing):
    assert faults(walk("import lib.gone", provider)) == [("lib.gone", "")] * is_missing


@pytest.mark.parametrize(
    "caller",
    [
        "import lib\nlib.gone = 1\nfrom lib import gone",
        "sys.modules['lib.old'] = shim\nimport lib.old",
        {"caller/__init__.py": "sys.path.append(VENDOR)\nimport other", "caller/_vendor/other.py": ""},
        "import _private_extension",
    ],
)
def test_what_the_caller_supplies_itself_is_not_reported(walk, caller):
    assert faults(walk(caller, {"lib/__init__.py": ""})) == []


def test_a_module_that_nothing_provides_needs_every_package_to_be_read(walk):
    assert faults(walk("import other, pkg_resources", {})) == [("other", ""), ("pkg_resources", "")]
    assert faults(walk("import other, pkg_resources", {}, unread={"x": "from git"})) == [
        ("pkg_resources", "")
    ]
    assert faults(walk("import other", {"lib.pth": "", "lib/inner/other.py": ""})) == []
    filling_libs_folder = {
        "caller/__init__.py": "import user",
        "user.py": "import other",
        "lib/more/other.py": "",
    }
    assert faults(walk(filling_libs_folder, {"lib.pth": ""})) == []


def test_the_standard_library_is_the_targets(walk):
    source = "import os.path, imp, fcntl, tomllib"
    assert faults(walk(source, {})) == []
    assert faults(walk(source, {}, os="windows", python="3.12")) == [("imp", ""), ("fcntl", "")]
    assert faults(walk(source, {}, python="3.10")) == [("tomllib", "")]


TRAINER = {
    "train.py": "import library.util",
    "gui.py": "import unlisted\nfrom lib import old",
    "setup.py": "from caller import for_setup",
    "library/util.py": "from caller import gone",
    "tools/convert.py": "from caller import for_tool",
    "lib/pictures.txt": "",
}


def test_top_level_scripts_need_only_what_they_import_from_listed_packages(walk):
    result = walk("", {"lib.py": ""}, trainer=TRAINER)
    assert [(fault.reason, fault.need) for fault in result.missing] == [
        ("library/util.py imports gone", Need.NEEDED),
        ("gui.py imports unlisted", Need.GUESSED),
        ("gui.py imports old", Need.OPTIONAL),
    ]
    assert list(map(str, result.needed_imports)) == ["from caller import gone"]


@pytest.mark.parametrize(
    "command", [["python", "tools/convert.py", "--help"], ["python", "-m", "tools.convert"]]
)
def test_start_commands_decide_what_is_needed(walk, command):
    result = walk("", {"lib.py": ""}, trainer=TRAINER, start=[command])
    assert [(fault.reason, fault.need) for fault in result.missing] == [
        ("tools/convert.py imports for_tool", Need.NEEDED)
    ]


def test_a_listed_package_that_the_trainer_does_not_import_is_optional(walk):
    (fault,) = walk("from lib import gone", {"lib.py": ""}, trainer={"train.py": "import os"}).missing
    assert fault.need == Need.OPTIONAL


def test_the_trainers_own_module_hides_an_installed_one(walk):
    assert (
        faults(walk("", {}, trainer={"train.py": "from caller import a", "caller/__init__.py": "a = 1"}))
        == []
    )


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("optimum-quanto", ["optimum/quanto/__init__.py"], ["optimum.quanto"]),
        ("pyyaml", ["yaml/__init__.py", "_yaml/__init__.py"], ["yaml"]),
        ("opencv-python", ["cv2/__init__.py", "tests/__init__.py"], ["cv2"]),
        ("protobuf", ["google/protobuf/__init__.py"], ["google.protobuf"]),
        ("timm", ["timm/__init__.py", "train.py"], ["timm"]),
    ],
)
def test_the_main_modules_of_a_listed_package(name, files, modules):
    assert main_modules(InMemory(name, dict.fromkeys(files, ""))) == modules

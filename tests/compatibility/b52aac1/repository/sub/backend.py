
import os, pathlib, zipfile
NAME, VERSION, METADATA = 'tools', '1.0', 'Metadata-Version: 2.1\nName: tools\nVersion: 1.0\nRequires-Dist: brush\n'
if os.environ.get("BUILD_MARKS"):
    pathlib.Path(os.environ["BUILD_MARKS"], NAME).touch()

def _wheel(folder, files):
    info = f"{NAME}-{VERSION}.dist-info"
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = {**files, info + "/METADATA": METADATA, info + "/WHEEL": tags}
    files[info + "/RECORD"] = "".join(path + ",,\n" for path in [*files, info + "/RECORD"])
    name = f"{NAME}-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {NAME + ".py": pathlib.Path(NAME + ".py").read_text()})

def build_editable(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {NAME + ".pth": os.getcwd()})

"""A package index of tiny generated wheels and sdists, served by pytest-httpserver."""

import base64
import hashlib
import html
import io
import json
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from urllib.parse import quote

from packaging.utils import canonicalize_name
from werkzeug import Response

# A PEP 517 and PEP 660 backend that needs nothing from an index. It leaves a mark when it runs.
BACKEND = """
import os, pathlib, zipfile
NAME, VERSION, METADATA = {name!r}, {version!r}, {metadata!r}
if os.environ.get("BUILD_MARKS"):
    pathlib.Path(os.environ["BUILD_MARKS"], NAME).touch()
{extra}
def _wheel(folder, files):
    info = f"{{NAME}}-{{VERSION}}.dist-info"
    tags = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files = {{**files, info + "/METADATA": METADATA, info + "/WHEEL": tags}}
    files[info + "/RECORD"] = "".join(path + ",,\\n" for path in [*files, info + "/RECORD"])
    name = f"{{NAME}}-{{VERSION}}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {{NAME + ".py": pathlib.Path(NAME + ".py").read_text()}})

def build_editable(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {{NAME + ".pth": os.getcwd()}})
"""


def metadata_text(name, version, requires=(), python=None):
    extras = sorted({extra for line in requires for extra in re.findall(r"extra == ['\"](.+?)['\"]", line)})
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        *([f"Requires-Python: {python}"] if python else []),
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {line}" for line in requires),
    ]
    return "\n".join(lines) + "\n"


def wheel_bytes(name, version, metadata, tag="py3-none-any", files=None):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n",
        **{path.replace("INFO", info): text for path, text in (files or {}).items()},
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    members = {path: data if isinstance(data, bytes) else data.encode() for path, data in members.items()}
    record = "".join(
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, data in members.items()
    )
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for path, data in members.items():
            wheel.writestr(zipfile.ZipInfo(path), data)
    return buffer.getvalue()


def project_files(name, version, requires=(), backend_code=""):
    """A source project whose dependencies only its build backend knows."""
    metadata = metadata_text(name, version, requires)
    return {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND.format(name=name, version=version, metadata=metadata, extra=backend_code),
        f"{name}.py": f"__version__ = {version!r}\n",
    }


@dataclass
class Served:
    name: str
    data: bytes
    metadata: str | None = None
    python: str | None = None
    yanked: str | None = None
    hashed: bool = True
    uploaded: str | None = None
    sha256: str = field(init=False)

    def __post_init__(self):
        self.sha256 = hashlib.sha256(self.data).hexdigest()


class FakeIndex:
    """`/simple` is the default index. `/whl/<flavour>` behaves as PyTorch's does."""

    def __init__(self, server):
        self.url = server.url_for("/").rstrip("/")
        self.folders = {}
        self.requests = []
        self.as_json = True
        self.publishes_metadata = False
        self.honours_range = True
        self.absolute_links = False
        self.login = None
        self.failures = []
        server.expect_request(re.compile(".*")).respond_with_handler(self._respond)

    def add(self, folder, project, served):
        """List the file `served` on the page of `project`, in the index at `folder`."""
        self.folders.setdefault(folder, {}).setdefault(canonicalize_name(project), {})[served.name] = served
        return served

    def wheel(
        self, name, version, requires=(), *, tag="py3-none-any", python=None, files=None, at="simple", **more
    ):
        metadata = metadata_text(name, version, requires, python)
        file = f"{name.replace('-', '_')}-{version}-{tag}.whl"
        return self.add(
            at, name, Served(file, wheel_bytes(name, version, metadata, tag, files), metadata, python, **more)
        )

    def sdist(self, name, version, requires=(), *, files=None, backend_code="", at="simple"):
        members = {
            "PKG-INFO": metadata_text(name, version),
            **project_files(name, version, requires, backend_code),
            **(files or {}),
        }
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in members.items():
                info = tarfile.TarInfo(f"{name}-{version}/{path}")
                info.size = len(text.encode())
                archive.addfile(info, io.BytesIO(text.encode()))
        return self.add(at, name, Served(f"{name}-{version}.tar.gz", buffer.getvalue()))

    def asked(self, text):
        return [path for path, _ in self.requests if text in path]

    def _respond(self, request):
        self.requests.append((request.path, request.headers.get("Range")))
        if self.failures:
            return self.failures.pop(0)
        given = request.authorization
        if self.login and (given is None or (given.username, given.password) != self.login):
            return Response(status=401)
        folder, _, last = request.path.strip("/").rpartition("/")
        projects = self.folders.get(folder, {})
        files = {name: served for project in projects.values() for name, served in project.items()}
        is_pytorch = folder.startswith("whl")
        if request.path.endswith("/") and last in projects:
            served = projects[last].values()
            return (
                self._json(folder, served) if self.as_json and not is_pytorch else self._html(folder, served)
            )
        if is_pytorch and "+" in request.environ["RAW_URI"]:
            return Response(status=403)
        if last.endswith(".metadata") and last[:-9] in files:
            return Response(files[last[:-9]].metadata)
        if last not in files:
            return Response(status=403 if is_pytorch else 404)
        data = files[last].data
        if self.honours_range and request.range:
            start, stop = request.range.range_for_length(len(data)) or (0, len(data))
            return Response(data[start:stop], 206, {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"})
        return Response(data, content_type="application/octet-stream")

    def _href(self, folder, served):
        return f"{self.url if self.absolute_links else ''}/{folder}/{quote(served.name)}"

    def _metadata_hash(self, served):
        return (
            self.publishes_metadata
            and served.metadata
            and hashlib.sha256(served.metadata.encode()).hexdigest()
        )

    def _json(self, folder, files):
        entries = [
            {
                "filename": served.name,
                "url": self._href(folder, served),
                "hashes": {"sha256": served.sha256} if served.hashed else {},
                "size": len(served.data),
                "requires-python": served.python,
                **({"upload-time": f"{served.uploaded}T12:00:00.000000Z"} if served.uploaded else {}),
                "yanked": served.yanked or False,
                "core-metadata": {"sha256": digest} if (digest := self._metadata_hash(served)) else False,
            }
            for served in files
        ]
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": "", "files": entries})
        return Response(page, content_type="application/vnd.pypi.simple.v1+json")

    def _html(self, folder, files):
        anchors = []
        for served in files:
            attributes = {
                "href": self._href(folder, served) + (f"#sha256={served.sha256}" if served.hashed else ""),
                "data-requires-python": served.python,
                "data-yanked": served.yanked,
                "data-core-metadata": (digest := self._metadata_hash(served)) and f"sha256={digest}",
            }
            written = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items() if value)
            anchors.append(f"<a {written}>{served.name}</a><br/>")
        return Response(
            f"<!DOCTYPE html><html><body>{''.join(anchors)}</body></html>", content_type="text/html"
        )

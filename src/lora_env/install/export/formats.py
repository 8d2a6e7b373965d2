"""A lock in the forms that pip and uv read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import tomlkit

from lora_env import finding_ids
from lora_env.credentials import redacted
from lora_env.errors import OutsideError
from lora_env.files import path_of, relative_to
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.index.sources import Sources
from lora_env.install.packages.addresses import find_file, find_files
from lora_env.install.packages.pylock import document, file_entry, folder_entry, git_entry
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedPackage
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import marker_environment
from lora_env.text import as_command, printable, without_credentials
from lora_env.values import Struct, field

MARK = "# Written by `lora-env export`"
SUFFIXES = ("", "source", "built")


class Part(Struct, frozen=True):
    """What one `pip install` takes."""

    suffix: str
    packages: list[LockedPackage]
    flags: tuple[str, ...] = ()

    def beside(self, first: Path) -> Path:
        return companion(first, self.suffix)


def companion(first: Path, suffix: str) -> Path:
    """The name of a PEP 751 file may hold only one word between its dots."""
    joint = "." if first.name == "pylock.toml" else "-"
    return first.with_name(f"{first.stem}{joint}{suffix}{first.suffix}") if suffix else first


class Export(Struct):
    lock: Lock
    as_pylock: bool
    root: Path
    first: Path
    """The file that is written; further parts lie beside it."""
    catalog: Catalog
    findings: list[Finding] = field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        """pip wants a hash on every line of a file or on none, and torch must be there to build against."""
        built = [package for package in self.lock.packages if package.builds_with_torch]
        rest = [package for package in self.lock.packages if not package.builds_with_torch]
        unhashed = [package for package in rest if not package.files]
        if self.as_pylock:
            parts = [Part("", rest, ("--no-require-hashes",) if unhashed else ())]
        else:
            parts = [Part("", [package for package in rest if package.files]), Part("source", unhashed)]
        mixed = self.as_pylock and len({bool(package.files) for package in built}) > 1
        flags = ("--no-build-isolation", "--no-cache-dir", *(["--no-require-hashes"] if mixed else []))
        return [part for part in (*parts, Part("built", built, flags)) if part.packages or not part.suffix]

    def commands(self, folder: Path) -> list[str]:
        return [
            as_command(
                [
                    "pip",
                    "install",
                    "--no-deps",
                    *part.flags,
                    "-r",
                    relative_to(part.beside(self.first), folder),
                ]
            )
            for part in self.parts
        ]

    def texts(self, sources: Sources) -> dict[Path, str]:
        """A requirements file names what the default index holds by version, and so works with any mirror."""
        addressed = [package for package in self.lock.packages if self.as_pylock or package.source != PYPI]
        files = find_files(sources, addressed, self._find)
        urls = {
            package.name: self._public(package, files[package.name].url)
            for package in addressed
            if package.files
        }
        self.findings.sort(key=lambda finding: finding.packages)
        lines = [f"{MARK} for {self.lock.target}.", "# Install it from the project's folder:"]
        header = "\n".join([*lines, *(f"#   {command}" for command in self.commands(self.first.parent))])
        header = re.sub(r"\n(?!#)|[\x85\u2028\u2029]", " ", printable(header))
        write = self._pylock if self.as_pylock else self._requirements
        return {part.beside(self.first): f"{header}\n{write(part.packages, urls)}" for part in self.parts}

    def _find(self, sources: Sources, package: LockedPackage) -> File:
        try:
            return find_file(sources, package)
        except OutsideError as error:
            other = self.catalog.indexes.get(package.source.partition("/")[0])
            if error.findings[0].id != finding_ids.NETWORK or not (other and other.folder_per_flavour):
                raise
        # PyTorch keeps a file in its flavour's folder, except triton, which the flavours share above them.
        is_shared = self.catalog.package(package.name).column == "triton"
        name, index = package.files[0].name, sources.index(package.source).url
        file = File(name, index, f"{'../' if is_shared else ''}{quote(name)}")
        message = f"{index} does not answer, so {name} is given its usual address there, unchecked"
        self.findings.append(Finding(finding_ids.UNVERIFIED, "warning", (package.name,), message))
        return file

    def _public(self, package: LockedPackage, url: str) -> str:
        """An index may sign its links; an address that the user wrote is in the lock as it is."""
        url = without_credentials(url)
        if "${" in package.source or "=hidden" in package.source:
            message = f"the address of {package.files[0].name} needs a secret, which is left out"
            fix = "Put it into the exported file, or use `lora-env download`."
            self.findings.append(Finding(finding_ids.NOT_EXPORTED, "warning", (package.name,), message, fix))
        if package.source.startswith("url:") and "://" in package.source:
            return package.source.removeprefix("url:")
        if "?" not in url:
            return redacted(url)
        message = f"the address of {package.files[0].name} has a query, which may be a key and is left out"
        fix = "If the file cannot be had without it, use `lora-env download`."
        self.findings.append(Finding(finding_ids.NOT_EXPORTED, "warning", (package.name,), message, fix))
        return redacted(url.partition("?")[0])

    def _pylock(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> str:
        target, base, entries = self.lock.target, self.first.parent, []
        for package in packages:
            if package.source == LOCAL:
                folder = relative_to(self.root / package.path, base)
                entries.append(folder_entry(package, folder, editable=package.editable))
            elif package.source == GIT:
                entries.append(git_entry(package))
            elif path := path_of(urls[package.name]):
                entries.append(file_entry(package, path=relative_to(path, base)))
            else:
                entries.append(file_entry(package, url=urls[package.name]))
        facts = marker_environment(target.platform, target.python)
        marker = " and ".join(f"{key} == '{facts[key]}'" for key in ("sys_platform", "platform_machine"))
        bounds = {"environments": [marker], "requires-python": f"=={target.python}.*"}
        return tomlkit.dumps(document(entries, **bounds))

    def _requirements(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> str:
        return "".join(f"{line}\n" for line in self.lines(packages, urls))

    def lines(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> Iterator[str]:
        """Only the default index is named. A file from any other is given by its own address."""
        by_version = [package for package in packages if package.source == PYPI]
        if by_version and self.lock.inputs.index_url:
            yield f"--index-url {_word(without_credentials(self.lock.inputs.index_url))}"
        yield from (f"--no-binary {p.name}" for p in by_version if not p.files[0].name.endswith(".whl"))
        hashed = all(package.files for package in packages)
        for package in packages:
            inside = f"#subdirectory={quote(package.path)}" if package.path else ""
            if package.source == LOCAL:
                line = f"{'-e ' if package.editable else ''}{self._path(self.root / package.path)}"
            elif package.source == GIT:
                line = f"{package.name} @ git+{_word(package.repository)}@{package.commit}{inside}"
            elif package.source == PYPI:
                line = f"{package.name}=={package.version}"
            elif path := path_of(urls[package.name]):
                line = self._path(path) + inside
            else:
                line = f"{package.name} @ {_word(urls[package.name])}{inside}"
            yield f"{line} \\\n    --hash=sha256:{package.files[0].sha256}" if hashed else line

    def _path(self, path: Path) -> str:
        """pip and uv quote a path differently, but read a relative file: URL alike."""
        relative = relative_to(path, self.root)
        if Path(relative).is_absolute():
            return path.as_uri()
        relative = relative if relative == "." or relative.startswith("../") else f"./{relative}"
        return relative if re.fullmatch(r"[\w./+-]+", relative, re.ASCII) else f"file:{quote(relative)}"


def _word(url: str) -> str:
    """So that nothing in it ends the line, starts an option or names a variable."""
    return quote(url, safe="%/:?&=@+,~[]!")

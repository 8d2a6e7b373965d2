"""Write a lock as a requirements file or a PEP 751 pylock file, which pip and uv can install."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import tomlkit

from lora_env import finding_ids
from lora_env.credentials import redacted, without_login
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
from lora_env.text import as_command, printable
from lora_env.values import Struct, field

MARK = "# Written by `lora-env export`"
"""Every exported file begins with these words, which show that it may be overwritten."""
SUFFIXES = ("", "source", "built")
"""These suffixes name the files that one export may consist of."""


class Part(Struct, frozen=True):
    """A part is one exported file, with the packages and the flags for one `pip install` command."""

    suffix: str
    packages: list[LockedPackage]
    flags: tuple[str, ...] = ()

    def beside(self, first: Path) -> Path:
        """Return the path of this part's file, given the path of the export's main file."""
        return companion(first, self.suffix)


def companion(first: Path, suffix: str) -> Path:
    """Return the path of the part that has this suffix, given the path of the export's main file.

    PEP 751 allows only the names `pylock.toml` and `pylock.NAME.toml`, with no dot in NAME.
    """
    separator = "." if first.name == "pylock.toml" else "-"
    return first.with_name(f"{first.stem}{separator}{suffix}{first.suffix}") if suffix else first


class Export(Struct):
    """An export turns one lock into the text of one or more files, and collects warnings about them."""

    lock: Lock
    as_pylock: bool
    root: Path
    first: Path
    """This is the path of the main file. Any further parts are written beside it."""
    catalog: Catalog
    findings: list[Finding] = field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        """Split the packages into the files that must be installed one after another.

        pip wants a hash on every line of a requirements file or on none, and torch must be installed before
        an extension can be built against it.
        """
        extensions = [package for package in self.lock.packages if package.builds_with_torch]
        rest = [package for package in self.lock.packages if not package.builds_with_torch]
        unhashed = [package for package in rest if not package.files]
        if self.as_pylock:
            parts = [Part("", rest, ("--no-require-hashes",) if unhashed else ())]
        else:
            parts = [Part("", [package for package in rest if package.files]), Part("source", unhashed)]
        mixes_hashes = self.as_pylock and len({bool(package.files) for package in extensions}) > 1
        flags = ("--no-build-isolation", "--no-cache-dir", *(["--no-require-hashes"] if mixes_hashes else []))
        return [
            part for part in (*parts, Part("built", extensions, flags)) if part.packages or not part.suffix
        ]

    def commands(self, folder: Path) -> list[str]:
        """Return the `pip install` commands for the parts, in order, to be run in `folder`."""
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
        """Return the text of each file by its path, looking up the packages' addresses where needed.

        A requirements file names the default index's packages by version, so that it works with any mirror.
        """
        addressed = [package for package in self.lock.packages if self.as_pylock or package.source != PYPI]
        files = find_files(sources, addressed, self._find_or_guess_file)
        urls = {
            package.name: self._url_without_secrets(package, files[package.name].url)
            for package in addressed
            if package.files
        }
        self.findings.sort(key=lambda finding: finding.packages)
        lines = [f"{MARK} for {self.lock.target}.", "# Install it from the project's folder:"]
        header = "\n".join([*lines, *(f"#   {command}" for command in self.commands(self.first.parent))])
        header = re.sub(r"\n(?!#)|[\x85\u2028\u2029]", " ", printable(header))
        write = self._pylock_text if self.as_pylock else self._requirements_text
        return {part.beside(self.first): f"{header}\n{write(part.packages, urls)}" for part in self.parts}

    def _find_or_guess_file(self, sources: Sources, package: LockedPackage) -> File:
        """Look a file up on its index. If PyTorch's index is unreachable, guess the address and warn."""
        try:
            return find_file(sources, package)
        except OutsideError as error:
            known_index = self.catalog.indexes.get(package.source.partition("/")[0])
            if error.findings[0].id != finding_ids.NETWORK or not (
                known_index and known_index.folder_per_flavour
            ):
                raise
        # PyTorch keeps a file in its flavour's folder, except triton, which the flavours share above them.
        is_shared = self.catalog.package(package.name).column == "triton"
        name, index = package.files[0].name, sources.index(package.source).url
        file = File(name, index, f"{'../' if is_shared else ''}{quote(name)}")
        message = f"{index} does not answer, so the export gives the usual address of {name} unchecked"
        self.findings.append(Finding(finding_ids.UNVERIFIED, "warning", (package.name,), message))
        return file

    def _url_without_secrets(self, package: LockedPackage, url: str) -> str:
        """Return the URL to export, and warn if a secret that it may need is left out.

        An index may sign its links with a query, which is dropped. A URL that the user wrote is exported as
        the lock has it.
        """
        url = without_login(url)
        if "${" in package.source or "=hidden" in package.source:
            message = f"the address of {package.files[0].name} needs a secret, which is left out"
            fix = "Put it into the exported file, or use `lora-env download`."
            self.findings.append(Finding(finding_ids.NOT_EXPORTED, "warning", (package.name,), message, fix))
        if package.source.startswith("url:") and "://" in package.source:
            return package.source.removeprefix("url:")
        if "?" not in url:
            return redacted(url)
        message = (
            f"the part after `?` in the address of {package.files[0].name} may be a key, and is left out"
        )
        fix = "If the file cannot be downloaded without it, use `lora-env download`."
        self.findings.append(Finding(finding_ids.NOT_EXPORTED, "warning", (package.name,), message, fix))
        return redacted(url.partition("?")[0])

    def _pylock_text(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> str:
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
        markers = marker_environment(target.platform, target.python)
        marker = " and ".join(f"{key} == '{markers[key]}'" for key in ("sys_platform", "platform_machine"))
        bounds = {"environments": [marker], "requires-python": f"=={target.python}.*"}
        return tomlkit.dumps(document(entries, **bounds))

    def _requirements_text(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> str:
        return "".join(f"{line}\n" for line in self._requirement_lines(packages, urls))

    def _requirement_lines(self, packages: Sequence[LockedPackage], urls: Mapping[str, str]) -> Iterator[str]:
        """Yield the lines of a requirements file.

        Only the default index is named. A file from any other index is given by its own address.
        """
        by_version = [package for package in packages if package.source == PYPI]
        if by_version and self.lock.inputs.index_url:
            yield f"--index-url {_quoted_url(without_login(self.lock.inputs.index_url))}"
        yield from (f"--no-binary {p.name}" for p in by_version if not p.files[0].name.endswith(".whl"))
        hashed = all(package.files for package in packages)
        for package in packages:
            subdirectory = f"#subdirectory={quote(package.path)}" if package.path else ""
            if package.source == LOCAL:
                line = (
                    f"{'-e ' if package.editable else ''}{self._path_requirement(self.root / package.path)}"
                )
            elif package.source == GIT:
                line = (
                    f"{package.name} @ git+{_quoted_url(package.repository)}@{package.commit}{subdirectory}"
                )
            elif package.source == PYPI:
                line = f"{package.name}=={package.version}"
            elif path := path_of(urls[package.name]):
                line = self._path_requirement(path) + subdirectory
            else:
                line = f"{package.name} @ {_quoted_url(urls[package.name])}{subdirectory}"
            yield f"{line} \\\n    --hash=sha256:{package.files[0].sha256}" if hashed else line

    def _path_requirement(self, path: Path) -> str:
        """Return a local path in a form that both pip and uv read.

        They quote special characters in a path differently, but read a relative file: URL alike.
        """
        relative = relative_to(path, self.root)
        if Path(relative).is_absolute():
            return path.as_uri()
        relative = relative if relative == "." or relative.startswith("../") else f"./{relative}"
        return relative if re.fullmatch(r"[\w./+-]+", relative, re.ASCII) else f"file:{quote(relative)}"


def _quoted_url(url: str) -> str:
    """Percent-encode a URL so that nothing in it ends the line, starts an option or names a variable."""
    return quote(url, safe="%/:?&=@+,~[]!")

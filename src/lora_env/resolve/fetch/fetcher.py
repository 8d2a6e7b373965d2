"""Fetch the releases of packages and their metadata, in parallel and at most once each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from urllib.parse import urljoin, urlsplit

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.errors import OutsideError
from lora_env.index.pages import File
from lora_env.index.releases import Release, releases_of
from lora_env.index.sources import Sources, mirror_variable
from lora_env.matrix.extensions import RecordedWheel
from lora_env.matrix.flavours import flavour_in
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import recorded_hashes
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers
from lora_env.resolve.stacks.refusals import StackIndexError
from lora_env.values import replace

_THREADS = 16
"""More threads would be little quicker, and a name server may drop a larger burst of look-ups."""


class Fetcher:
    """Fetches and remembers releases and metadata for all the targets of one command.

    A `source` is `pypi`, a stack's index such as `pytorch/cu118`, or one of the user's: `index:URL`,
    `links:URL` or `url:URL`.
    """

    def __init__(self, matrix: Matrix, sources: Sources) -> None:
        self.matrix = matrix
        self.sources = sources
        self._workers = Workers(_THREADS)
        sources.http.before_request.append(self._workers.start)
        self._once = Once()
        self.guesses: dict[Hashable, object] = {}
        """The prefetches that have been claimed, so that other stacks and targets do not repeat them."""
        self._recorded: dict[File, Metadata] = {}

    def close(self) -> None:
        self._workers.close()

    def prefetch(self, work: Callable[[], object]) -> None:
        """Run `work` in the background. If it fails, whoever later needs its answer gets the error."""
        self._workers.submit(work)

    def releases(self, source: str, name: str) -> list[Release]:
        """Return a package's releases at one source, newest first."""
        index = self.sources.index(source)
        self._once(source, lambda: index.url)
        try:
            return self._once((source, name), lambda: self._releases(source, name))
        except OutsideError as error:
            if source == PYPI or ":" in source:
                raise
            raise StackIndexError(
                f"the matrix has no record of the {name} wheel that is needed from {source}, "
                f"and that index does not answer: {error}",
                f"Try again online, or name a mirror in {mirror_variable(source.partition('/')[0])}.",
                id=finding_ids.NETWORK,
            ) from None

    def _releases(self, source: str, name: str) -> list[Release]:
        """Fetch the releases. Of a stack's index, only those of the stack's own flavour are returned.

        AMD lists every flavour on one page. PyTorch's pages also list unlabelled files from the folder above,
        which are builds of no known flavour.
        """
        index = self.sources.index(source)
        if source == PYPI or ":" in source:
            return index.releases(name, source)
        flavour = source.partition("/")[2]
        parent_path = urlsplit(urljoin(index.url, "..")).path
        files = [
            file
            for file in index.files(name)
            if "+" in file.name
            or name not in self.matrix.built_packages
            or urlsplit(urljoin(file.url, ".")).path != parent_path
        ]
        if not all(file.sha256 for file in files):
            hashes = recorded_hashes(map(self.matrix.read, self.matrix.paths(f"wheels/{flavour}.toml")))
            files = [replace(file, sha256=file.sha256 or hashes.get(file.name)) for file in files]
        flavours = (None, flavour_in(flavour))
        return [one for one in releases_of(name, files, source) if flavour_in(one.version.local) in flavours]

    def offered(self, sources: Sequence[str], name: str, fallback: str | None) -> list[Release]:
        """Return the releases from the first index that has the package, plus those from all `--find-links`.

        Only one index counts, so that a public package cannot take over a private one's name.
        """
        indexes = [s for s in sources if s.startswith("index:") and not self.sources.is_torch_mirror(s)]
        per_index = (self.releases(source, name) for source in (*indexes, fallback) if source)
        from_index = next(filter(None, per_index), [])
        linked = [release for s in sources if s.startswith("links:") for release in self.releases(s, name)]
        return (
            sorted([*linked, *from_index], key=lambda release: release.version, reverse=True)
            if linked
            else from_index
        )

    def recorded(self, source: str, name: str, platform: str) -> list[Release]:
        """Return the releases that the matrix records for an index, so that no request to it is needed."""
        files = []
        for record in self.matrix.records(source, name, platform) if source != PYPI else ():
            for file_name, sha256 in record.files:
                files.append(File(file_name, sha256=sha256))
                self._recorded[files[-1]] = Metadata(name, str(record.version), record.requires)
        return releases_of(name, files, source)

    def release_of(self, name: str, wheel: RecordedWheel, requires: tuple[str, ...] | None) -> Release:
        """Return an extension's recorded wheel as a release. With `requires`, reading it needs no request."""
        file = File(wheel.name, wheel.url, sha256=wheel.sha256 or None)
        if requires is not None:
            self._recorded[file] = Metadata(name, str(wheel.version), requires)
        return Release(
            name, str(wheel.version), lambda _, fits: [file] if fits(file.name) else [], wheel.lock_source
        )

    def metadata(self, source: str, wheel: File) -> Metadata:
        """Return a wheel's metadata, from the matrix's record if there is one."""
        return self._recorded.get(wheel) or self._once(
            wheel, lambda: self.sources.index(source).metadata(wheel)
        )

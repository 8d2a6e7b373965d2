"""Releases and their metadata, fetched in parallel and at most once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from urllib.parse import urljoin, urlsplit

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.errors import OutsideError
from lora_env.index.pages import File
from lora_env.index.releases import Release, releases_of
from lora_env.index.sources import Sources, mirror_variable
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers
from lora_env.resolve.stacks.refusals import StackIndexError

_THREADS = 32
"""More would be little quicker, and a name server may drop a larger burst of look-ups."""


class Fetcher:
    def __init__(self, matrix: Matrix, sources: Sources) -> None:
        self.matrix = matrix
        self.sources = sources
        self._workers = Workers(_THREADS)
        sources.http.before_request.append(self._workers.start)
        self._once = Once()
        self.guesses: dict[Hashable, object] = {}
        """Who was the first to fetch each thing ahead."""
        self._recorded: dict[File, Metadata] = {}

    def close(self) -> None:
        self._workers.close()

    def prefetch(self, work: Callable[[], object]) -> None:
        """Do it in the background. If it fails, whoever really needs the answer gets the error."""
        self._workers.submit(work)

    def releases(self, source: str, name: str) -> list[Release]:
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
        """A flavour's page also lists files of the folder above it, which are builds of no known flavour."""
        index = self.sources.index(source)
        if source == PYPI or ":" in source or name not in self.matrix.built_packages:
            return index.releases(name, source)
        above = urlsplit(urljoin(index.url, "..")).path
        own = (f for f in index.files(name) if "+" in f.name or urlsplit(urljoin(f.url, ".")).path != above)
        return releases_of(name, own, source)

    def offered(self, sources: Sequence[str], name: str, fallback: str | None) -> list[Release]:
        """Those of the first index that has the name, so that none can be captured, and of all links."""
        indexes = [s for s in sources if s.startswith("index:") and not self.sources.is_torch_mirror(s)]
        in_turn = (self.releases(source, name) for source in (*indexes, fallback) if source)
        found = next(filter(None, in_turn), [])
        linked = [one for s in sources if s.startswith("links:") for one in self.releases(s, name)]
        return sorted([*linked, *found], key=lambda one: one.version, reverse=True) if linked else found

    def recorded(self, source: str, name: str, platform: str) -> list[Release]:
        """The matrix's records of an index, in the shape that its page would have."""
        files = []
        for record in self.matrix.records(source, name, platform) if source != PYPI else ():
            for file_name, sha256 in record.files:
                files.append(File(file_name, sha256=sha256))
                self._recorded[files[-1]] = Metadata(name, str(record.version), record.requires)
        return releases_of(name, files, source)

    def metadata(self, source: str, wheel: File) -> Metadata:
        return self._recorded.get(wheel) or self._once(
            wheel, lambda: self.sources.index(source).metadata(wheel)
        )

"""The GPU table: from a name as people and drivers write it to an architecture, without guessing.

A file in `gpus/` has `format`, `vendor`, and:

    noise       regular expressions for words that say nothing of the chip (`laptop`, `80gb`); they are
                matched against whole lower-case words, with one space for any punctuation
    optional    words of a card's name that may be left out (`rtx`), but not added: `GTX 4090` is unknown
    lookalikes  cards outside the table whose names would pass for a shortened name in it
    [[group]]   `arch`, `source`, `cards`, `aliases` (card to other names) and `pci` (card, or the
                architecture itself, to PCI device ids; a card named here need not be in `cards`)

A group may also state facts about its whole architecture: `integrated`, `display_only`, `min_driver`
(`version`, `source`), `hsa_override` (`arch`, `version`, `source`) and `own_kernels` (`below_cuda`,
`source`).
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.tables import Table
from lora_env.target import Gpu
from lora_env.values import Struct, field

# These vendors number their architectures, so one that is newer than the table can be recognised.
_NUMBERED = {"nvidia": r"sm_([1-9]|[12][0-9])[0-9]", "amd": r"gfx([6-9]|[12][0-9])[0-9][0-9a-f]"}
_VENDORS = (*_NUMBERED, "intel", "apple")
_WORD = re.compile(r"[^\W_]+")
_JOINT = re.compile(r"(?<![0-9]) | (?![0-9])")
_DOTTED = r"[0-9]+(\.[0-9]+)*"


class _Vocabulary(Struct, dict=True):
    """One vendor's filler words. Kept apart by vendor, so that `Radeon 840M` is never a GeForce 840M."""

    noise: list[str] = field(default_factory=list)
    optional: set[str] = field(default_factory=set)
    lookalikes: set[str] = field(default_factory=set)

    @cached_property
    def _noise(self) -> list[re.Pattern[str]]:
        return [_whole_words(pattern) for pattern in self.noise]

    def words(self, text: str) -> list[str]:
        text = " ".join(_words(text))
        for pattern in self._noise:
            text = pattern.sub("", text)
        return text.split()

    def spellings(self, name: str) -> Iterator[tuple[str, int]]:
        """Each key under which `name` is found, with the number of words that it leaves out."""
        words = self.words(name)
        choices = [(word, "") if word in self.optional else (word,) for word in words]
        for choice in itertools.product(*choices):
            key = _key([word for word in choice if word])
            if key and (all(choice) or key not in self.lookalikes):
                yield key, choice.count("")


class GpuTable:
    def __init__(self) -> None:
        self._vocabularies = {vendor: _Vocabulary() for vendor in _VENDORS}
        self._cards: dict[str, Gpu] = {}
        self._aliases: dict[str, str] = {}
        self._archs: dict[str, Gpu] = {}
        self._pci: dict[tuple[str, int], Gpu] = {}
        self._integrated: dict[str, bool] = {}
        self._display_only: dict[str, bool] = {}
        self._min_drivers: dict[str, str] = {}
        self._own_kernels: dict[str, str] = {}
        self._hsa_overrides: dict[str, tuple[str, str]] = {}

    @property
    def cards(self) -> tuple[Gpu, ...]:
        return tuple(self._cards.values())

    def match(self, text: str) -> Gpu | None:
        """The GPU that `text` names, or None if it is unknown or could be one of two architectures."""
        candidates = self._candidates(text)
        return candidates[0] if len({gpu.arch for gpu in candidates}) == 1 else None

    def find(self, text: str) -> Gpu:
        if gpu := self.match(text):
            return gpu
        if candidates := self._candidates(text):
            names = ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in candidates)
            raise UsageError(
                f"{text!r} could be more than one GPU: {names}",
                "Give its full name.",
                id=finding_ids.UNKNOWN_GPU,
            )
        closest = self._closest(text)
        raise UsageError(
            f"unknown GPU {text!r}" + (f"; the closest names are {', '.join(closest)}" if closest else ""),
            "Give the name that `lora-env detect` prints, or an architecture such as sm_89 or gfx1100.",
            id=finding_ids.UNKNOWN_GPU,
        )

    def by_pci_id(self, vendor: str, device: int) -> Gpu | None:
        """For devices that the system gives no telling name, such as `AMD Radeon(TM) Graphics`."""
        gpu = self._pci.get((vendor, device))
        return self._cards.get(identity(gpu.name), gpu) if gpu else None

    def is_integrated(self, gpu: Gpu) -> bool:
        return self._integrated.get(gpu.arch, False)

    def is_display_only(self, gpu: Gpu) -> bool:
        """Whether finding this GPU is no reason to install a GPU build."""
        return self._display_only.get(gpu.arch, False)

    def min_driver(self, gpu: Gpu) -> str | None:
        """The first driver that knows any card of this architecture; a late model may need a newer one."""
        return self._min_drivers.get(gpu.arch)

    def own_kernels_below(self, gpu: Gpu) -> str | None:
        """The CUDA before which this architecture does not run the code of its major's earlier minors."""
        return self._own_kernels.get(gpu.arch)

    def hsa_override(self, gpu: Gpu) -> tuple[str, str] | None:
        """The architecture whose kernels this one can borrow, and the HSA_OVERRIDE_GFX_VERSION for it."""
        return self._hsa_overrides.get(gpu.arch)

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[tuple[int, Gpu]]]:
        """Built at the first look-up, since many commands make none."""
        names = [(gpu.name, gpu) for gpu in self.cards]
        names += [(alias, self._cards[card]) for alias, card in self._aliases.items()]
        index: dict[tuple[str, str], list[tuple[int, Gpu]]] = {}
        for name, gpu in names:
            for key, left_out in self._vocabularies[gpu.vendor].spellings(name):
                index.setdefault((gpu.vendor, key), []).append((left_out, gpu))
        return index

    def _keys(self, text: str) -> dict[str, str]:
        return {vendor: _key(vocabulary.words(text)) for vendor, vocabulary in self._vocabularies.items()}

    def _candidates(self, text: str) -> list[Gpu]:
        if gpu := self._architecture(text) or self._cards.get(identity(text)):
            return [gpu]
        hits = [hit for key in self._keys(text).items() for hit in self._index.get(key, [])]
        hits.sort(key=lambda hit: hit[0])
        exact = [gpu for left_out, gpu in hits if not left_out]
        return list(dict.fromkeys(exact or [gpu for _, gpu in hits]))

    def _architecture(self, text: str) -> Gpu | None:
        key = identity(text)
        arch = re.sub("^sm", "sm_", key)
        for vendor, pattern in _NUMBERED.items():
            if re.fullmatch(pattern, arch):
                return Gpu(arch, vendor, arch)
        return self._archs.get(key)

    def _closest(self, text: str) -> list[str]:
        import difflib

        keys = self._keys(text[:100])
        # The vendor whose filler words explain most of the text is the one that was meant.
        shortest = min(map(len, keys.values()))
        scores: dict[str, float] = {}
        for (vendor, key), hits in self._index.items():
            if len(keys[vendor]) == shortest:
                score = difflib.SequenceMatcher(None, keys[vendor], key).ratio()
                for _, gpu in hits:
                    scores[gpu.name] = max(score, scores.get(gpu.name, 0))
        best = sorted(scores, key=lambda name: -scores[name])[:5]
        return [name for name in best if scores[name] >= 0.5]

    def add_file(self, file: Table) -> None:
        file.format(1).only("format", "vendor", "noise", "optional", "lookalikes", "group")
        vendor = file.choice("vendor", _VENDORS)
        self._vocabularies[vendor].noise += file.each("noise", _checked_pattern)
        self._vocabularies[vendor].optional.update(file.each("optional", str.lower))
        self._vocabularies[vendor].lookalikes.update(file.each("lookalikes", identity))
        for group in file.tables("group"):
            group.only(
                *("arch", "source", "cards", "aliases", "pci"),
                *("integrated", "display_only", "min_driver", "hsa_override", "own_kernels"),
            )
            group.texts("source", required=True)
            arch = group.parsed("arch", _arch_of(vendor))
            self._archs[identity(arch)] = Gpu(arch, vendor, arch)
            self._add_cards(group, vendor, arch)
            self._add_facts(group, arch)

    def _add_cards(self, group: Table, vendor: str, arch: str) -> None:
        pci, aliases = group.table("pci"), group.table("aliases")
        for name in (*group.texts("cards"), *pci.data):
            if not identity(name):
                group.fail("cards", f"holds {name!r}, which is not a name")
            if name != arch:
                self._cards[identity(name)] = Gpu(name, vendor, arch)
        for name in pci.data:
            for device in pci.each(name, _like("[0-9a-fA-F]{4}", "56a0")):
                self._pci[vendor, int(device, 16)] = Gpu(name, vendor, arch)
        for name in aliases.data:
            if identity(name) not in self._cards:
                aliases.fail(name, "is not a card")
            self._aliases.update(dict.fromkeys(aliases.texts(name), identity(name)))

    def _add_facts(self, group: Table, arch: str) -> None:
        """Only what the group states, so that an overlay which adds a card keeps the shipped facts."""
        if "integrated" in group:
            self._integrated[arch] = group.flag("integrated")
        if "display_only" in group:
            self._display_only[arch] = group.flag("display_only")
        if "min_driver" in group:
            driver = group.table("min_driver").only("version", "source")
            driver.texts("source", required=True)
            self._min_drivers[arch] = driver.parsed("version", _like(_DOTTED, "570"))
        if "own_kernels" in group:
            own = group.table("own_kernels").only("below_cuda", "source")
            own.texts("source", required=True)
            self._own_kernels[arch] = own.parsed("below_cuda", _like(_DOTTED, "13.2"))
        if "hsa_override" in group:
            override = group.table("hsa_override").only("arch", "version", "source")
            override.texts("source", required=True)
            self._hsa_overrides[arch] = (
                override.parsed("arch", _arch_of("amd")),
                override.parsed("version", _like(_DOTTED, "10.3.0")),
            )


def load_gpus(folders: Sequence[Path]) -> GpuTable:
    """Read `gpus/*.toml` of each matrix folder. A later folder adds cards and replaces same-named ones."""
    table = GpuTable()
    for folder in folders:
        for path in sorted((folder / "gpus").glob("*.toml")):
            table.add_file(Table.read(path))
    return table


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("(r)", " ").replace("(tm)", " "))


def _key(words: Sequence[str]) -> str:
    """Words run together, as in `7900xtx`, except two numbers: `A10 0` is not an A100."""
    return _JOINT.sub("", " ".join(words))


@lru_cache(4096)
def identity(name: str) -> str:
    return _key(_words(name))


def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


def _checked_pattern(pattern: str) -> str:
    try:
        _whole_words(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error.msg})") from None
    return pattern


def _like(pattern: str, example: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it should look like {example}")
        return text

    return check


def _arch_of(vendor: str) -> Callable[[str], str]:
    example = {"nvidia": "sm_89", "amd": "gfx1100", "intel": "bmg", "apple": "apple-silicon"}[vendor]
    return _like(_NUMBERED.get(vendor, "[a-z][a-z0-9-]*"), example)

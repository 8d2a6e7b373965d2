"""The GPU table in `gpus/`, which turns a card's name into its architecture without guessing.

Names are matched as people and drivers write them. docs/matrix.md describes the keys of the files.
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
_ARCH_PATTERNS = {"nvidia": r"sm_([1-9]|[12][0-9])[0-9]", "amd": r"gfx([6-9]|[12][0-9])[0-9][0-9a-f]"}
_VENDORS = (*_ARCH_PATTERNS, "intel", "apple")
_WORD = re.compile(r"[^\W_]+")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<![0-9]) | (?![0-9])")
_DOTTED = r"[0-9]+(\.[0-9]+)*"


class _Vocabulary(Struct, dict=True):
    """The words of one vendor's card names that do not identify a chip.

    Each vendor has its own vocabulary, so that a `Radeon 840M` is never taken for a GeForce 840M.
    """

    noise: list[str] = field(default_factory=list)
    """Regular expressions for whole lower-case words that say nothing of the chip: `laptop`, `80gb`."""
    optional: set[str] = field(default_factory=set)
    """Words of a card's name that may be left out (`rtx`), but not added: `GTX 4090` is unknown."""
    lookalikes: set[str] = field(default_factory=set)
    """Cards outside the table whose names would pass for the shortened name of a card in it."""

    @cached_property
    def _noise(self) -> list[re.Pattern[str]]:
        return [_whole_words(pattern) for pattern in self.noise]

    def words(self, text: str) -> list[str]:
        """Return the lower-case words of a name, without the noise."""
        text = " ".join(_words(text))
        for pattern in self._noise:
            text = pattern.sub("", text)
        return text.split()

    def spellings(self, name: str) -> Iterator[tuple[str, int]]:
        """Yield each key under which a name can be found, with the number of words that the key omits."""
        words = self.words(name)
        choices = [(word, "") if word in self.optional else (word,) for word in words]
        for choice in itertools.product(*choices):
            key = _joined([word for word in choice if word])
            if key and (all(choice) or key not in self.lookalikes):
                yield key, choice.count("")


class GpuTable:
    """The known cards, and the facts about their architectures."""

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
        """Return the GPU that the text names, or None if it is unknown or fits two architectures."""
        candidates = self._candidates(text)
        return candidates[0] if len({gpu.arch for gpu in candidates}) == 1 else None

    def find(self, text: str) -> Gpu:
        """Return the GPU that the text names, or raise an error that lists the likely cards."""
        if gpu := self.match(text):
            return gpu
        if candidates := self._candidates(text):
            names = ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in candidates)
            raise UsageError(
                f"{text!r} could be more than one GPU: {names}",
                "Give its full name.",
                id=finding_ids.UNKNOWN_GPU,
            )
        closest = self._closest_names(text)
        raise UsageError(
            f"unknown GPU {text!r}" + (f"; the closest names are {', '.join(closest)}" if closest else ""),
            "Give the name that `lora-env detect` prints, or an architecture such as sm_89 or gfx1100.",
            id=finding_ids.UNKNOWN_GPU,
        )

    def by_pci_id(self, vendor: str, device: int) -> Gpu | None:
        """Return the GPU with a PCI device id, for when its name is as vague as `AMD Radeon(TM) Graphics`."""
        gpu = self._pci.get((vendor, device))
        return self._cards.get(name_key(gpu.name), gpu) if gpu else None

    def is_integrated(self, gpu: Gpu) -> bool:
        return self._integrated.get(gpu.arch, False)

    def is_display_only(self, gpu: Gpu) -> bool:
        """Return whether the GPU is too weak to be a reason for installing a GPU build."""
        return self._display_only.get(gpu.arch, False)

    def min_driver(self, gpu: Gpu) -> str | None:
        """Return the first driver that knows the GPU's architecture. A late model may need a newer one."""
        return self._min_drivers.get(gpu.arch)

    def own_kernels_below(self, gpu: Gpu) -> str | None:
        """Return the CUDA version before which the GPU cannot run kernels of earlier minor architectures."""
        return self._own_kernels.get(gpu.arch)

    def hsa_override(self, gpu: Gpu) -> tuple[str, str] | None:
        """Return another architecture whose kernels the GPU runs, and its `HSA_OVERRIDE_GFX_VERSION`."""
        return self._hsa_overrides.get(gpu.arch)

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[tuple[int, Gpu]]]:
        """The cards under each vendor and spelling, each with the number of words that the spelling omits.

        The index is built on first use, since many commands need no look-up by spelling.
        """
        names = [(gpu.name, gpu) for gpu in self.cards]
        names += [(alias, self._cards[card]) for alias, card in self._aliases.items()]
        index: dict[tuple[str, str], list[tuple[int, Gpu]]] = {}
        for name, gpu in names:
            for key, left_out in self._vocabularies[gpu.vendor].spellings(name):
                index.setdefault((gpu.vendor, key), []).append((left_out, gpu))
        return index

    def _keys_by_vendor(self, text: str) -> dict[str, str]:
        return {vendor: _joined(vocabulary.words(text)) for vendor, vocabulary in self._vocabularies.items()}

    def _candidates(self, text: str) -> list[Gpu]:
        """Return the GPUs that the text could name. A match that omits no word beats any that omits some."""
        if gpu := self._architecture(text) or self._cards.get(name_key(text)):
            return [gpu]
        hits = [hit for key in self._keys_by_vendor(text).items() for hit in self._index.get(key, [])]
        hits.sort(key=lambda hit: hit[0])
        exact = [gpu for left_out, gpu in hits if not left_out]
        return list(dict.fromkeys(exact or [gpu for _, gpu in hits]))

    def _architecture(self, text: str) -> Gpu | None:
        """Return a GPU that stands for a whole architecture, if the text names one, such as `sm_89`."""
        key = name_key(text)
        arch = re.sub("^sm", "sm_", key)
        for vendor, pattern in _ARCH_PATTERNS.items():
            if re.fullmatch(pattern, arch):
                return Gpu(arch, vendor, arch)
        return self._archs.get(key)

    def _closest_names(self, text: str) -> list[str]:
        """Return up to five names of cards that resemble the text."""
        import difflib  # Only an error needs it.

        keys = self._keys_by_vendor(text[:100])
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
        """Add the cards and facts of one file in `gpus/`. A card replaces an earlier one of the same name."""
        file.format(1).only("format", "vendor", "noise", "optional", "lookalikes", "group")
        vendor = file.choice("vendor", _VENDORS)
        self._vocabularies[vendor].noise += file.each("noise", _checked_pattern)
        self._vocabularies[vendor].optional.update(file.each("optional", str.lower))
        self._vocabularies[vendor].lookalikes.update(file.each("lookalikes", name_key))
        for group in file.tables("group"):
            group.only(
                *("arch", "source", "cards", "aliases", "pci"),
                *("integrated", "display_only", "min_driver", "hsa_override", "own_kernels"),
            )
            group.texts("source", required=True)
            arch = group.parsed("arch", _arch_checker(vendor))
            self._archs[name_key(arch)] = Gpu(arch, vendor, arch)
            self._add_cards(group, vendor, arch)
            self._add_facts(group, arch)

    def _add_cards(self, group: Table, vendor: str, arch: str) -> None:
        pci, aliases = group.table("pci"), group.table("aliases")
        for name in (*group.texts("cards"), *pci.data):
            if not name_key(name):
                group.fail("cards", f"holds {name!r}, which is not a name")
            if name != arch:
                self._cards[name_key(name)] = Gpu(name, vendor, arch)
        for name in pci.data:
            for device in pci.each(name, _matching("[0-9a-fA-F]{4}", "56a0")):
                self._pci[vendor, int(device, 16)] = Gpu(name, vendor, arch)
        for name in aliases.data:
            if name_key(name) not in self._cards:
                aliases.fail(name, "is not a card")
            self._aliases.update(dict.fromkeys(aliases.texts(name), name_key(name)))

    def _add_facts(self, group: Table, arch: str) -> None:
        """Set only the facts that the group states, so that adding a card keeps the shipped facts."""
        if "integrated" in group:
            self._integrated[arch] = group.flag("integrated")
        if "display_only" in group:
            self._display_only[arch] = group.flag("display_only")
        if "min_driver" in group:
            driver = group.table("min_driver").only("version", "source")
            driver.texts("source", required=True)
            self._min_drivers[arch] = driver.parsed("version", _matching(_DOTTED, "570"))
        if "own_kernels" in group:
            own_kernels = group.table("own_kernels").only("below_cuda", "source")
            own_kernels.texts("source", required=True)
            self._own_kernels[arch] = own_kernels.parsed("below_cuda", _matching(_DOTTED, "13.2"))
        if "hsa_override" in group:
            override = group.table("hsa_override").only("arch", "version", "source")
            override.texts("source", required=True)
            self._hsa_overrides[arch] = (
                override.parsed("arch", _arch_checker("amd")),
                override.parsed("version", _matching(_DOTTED, "10.3.0")),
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


def _joined(words: Sequence[str]) -> str:
    """Run words together, as in `7900xtx`. Two numbers stay apart, because `A10 0` is not an A100."""
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", " ".join(words))


@lru_cache(4096)
def name_key(name: str) -> str:
    """Return the form in which two names are compared, which ignores case, spaces and punctuation."""
    return _joined(_words(name))


def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


def _checked_pattern(pattern: str) -> str:
    try:
        _whole_words(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error.msg})") from None
    return pattern


def _matching(pattern: str, example: str) -> Callable[[str], str]:
    """Return a function that passes a text that fits the pattern, and raises `ValueError` for any other."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it should look like {example}")
        return text

    return check


def _arch_checker(vendor: str) -> Callable[[str], str]:
    """Return a function that checks the name of one of this vendor's architectures."""
    example = {"nvidia": "sm_89", "amd": "gfx1100", "intel": "bmg", "apple": "apple-silicon"}[vendor]
    return _matching(_ARCH_PATTERNS.get(vendor, "[a-z][a-z0-9-]*"), example)

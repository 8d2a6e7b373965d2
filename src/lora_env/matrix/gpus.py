"""The GPU table in `gpus/`, which turns a card's name into its architecture without guessing.

`gpu_names.py` reads the names. docs/matrix.md describes the keys of the files.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.matrix.gpu_names import LONGEST_NAME, NameIndex, Vocabulary, name_key, whole_words
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES, PLATFORMS, Gpu

# These vendors number their architectures, so one that is newer than the table can be recognised.
_ARCH_PATTERNS = {"nvidia": r"sm_([1-9]|[12][0-9])[0-9]", "amd": r"gfx([6-9]|[12][0-9])[0-9][0-9a-f]"}
_VENDORS = (*_ARCH_PATTERNS, "intel", "apple")
_DOTTED = r"[0-9]+(\.[0-9]+)*"


class GpuTable:
    """The known cards, and the facts about their architectures."""

    def __init__(self) -> None:
        self._vocabularies = {vendor: Vocabulary() for vendor in _VENDORS}
        self._cards: dict[str, Gpu] = {}
        self._aliases: dict[str, str] = {}
        self._shared_names: dict[Gpu, None] = {}
        self._archs: dict[str, Gpu] = {}
        self._pci: dict[tuple[str, int], Gpu] = {}
        self._integrated: dict[str, bool] = {}
        self._display_only: dict[str, bool] = {}
        self._min_drivers: dict[str, str] = {}
        self._card_drivers: dict[str, str] = {}
        self._first_backends: dict[str, str] = {}
        self._vendor_drivers: dict[tuple[str, str], str] = {}
        self._min_cudas: dict[str, str] = {}
        self._platforms: dict[str, str] = {}
        self._own_kernels: dict[str, str] = {}
        self._hsa_overrides: dict[str, tuple[str, str]] = {}

    @property
    def cards(self) -> tuple[Gpu, ...]:
        return tuple(self._cards.values())

    @property
    def shared_names(self) -> tuple[Gpu, ...]:
        """The GPUs whose names are also those of another architecture's, and so cannot be in `cards`."""
        return tuple(self._shared_names)

    def match(self, text: str) -> Gpu | None:
        """Return the GPU that the text names, or None if it is unknown or fits two architectures."""
        candidates = self.candidates(text)
        return candidates[0] if len({gpu.arch for gpu in candidates}) == 1 else None

    def find(self, text: str) -> Gpu:
        """Return the GPU that the text names, or raise an error that lists the likely cards."""
        if gpu := self.match(text):
            return gpu
        if candidates := self.candidates(text):
            names = ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in candidates)
            raise UsageError(
                f"{text!r} could be more than one GPU: {names}",
                f"Give its full name, or its architecture, as in --gpu {candidates[0].arch}.",
                id=finding_ids.UNKNOWN_GPU,
            )
        closest = self.names.closest(text)
        raise UsageError(
            f"unknown GPU {text[:LONGEST_NAME]!r}"
            + (f"; the closest names are {', '.join(closest)}" if closest else ""),
            "Give the name that `lora-env detect` prints, or an architecture such as sm_89 or gfx1100.",
            id=finding_ids.UNKNOWN_GPU,
        )

    def argument_for(self, gpu: Gpu) -> str:
        """Return the text that leads back to a GPU: its name, or else its architecture."""
        return gpu.name if self.match(gpu.name) == gpu else gpu.arch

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
        """Return the first driver that knows the card, if it is a late model, and else its architecture."""
        return self._card_drivers.get(name_key(gpu.name)) or self._min_drivers.get(gpu.arch)

    def vendor_driver(self, vendor: str, os: str) -> str:
        """Return, in words, the driver that a vendor's own builds need where no version decides a lock."""
        return self._vendor_drivers.get((vendor, os), "")

    def first_backend(self, gpu: Gpu) -> str | None:
        """Return the backend that serves the GPU better than the catalog's first for its vendor does."""
        return self._first_backends.get(gpu.arch)

    def min_cuda(self, gpu: Gpu) -> str | None:
        """Return the first CUDA that can compile for the GPU, where earlier kernels would load on it."""
        return self._min_cudas.get(gpu.arch)

    def only_platform(self, gpu: Gpu) -> str | None:
        """Return the platform of a GPU that is built into one kind of machine, as the GB10 is."""
        return self._platforms.get(name_key(gpu.name)) or self._platforms.get(gpu.arch)

    def own_kernels_below(self, gpu: Gpu) -> str | None:
        """Return the CUDA version before which the GPU cannot run kernels of earlier minor architectures."""
        return self._own_kernels.get(gpu.arch)

    def hsa_override(self, gpu: Gpu) -> tuple[str, str] | None:
        """Return another architecture whose kernels the GPU runs, and its `HSA_OVERRIDE_GFX_VERSION`."""
        return self._hsa_overrides.get(gpu.arch)

    @cached_property
    def names(self) -> NameIndex:
        """The index of names. It is built on first use, since many commands need no look-up by spelling."""
        names = [(gpu.name, gpu) for gpu in (*self.cards, *self._shared_names)]
        names += [(alias, self._cards[card]) for alias, card in self._aliases.items()]
        return NameIndex(self._vocabularies, names)

    def candidates(self, text: str) -> list[Gpu]:
        """Return the GPUs that the text could name."""
        gpu = self._architecture(text) or self._cards.get(name_key(text))
        return [gpu] if gpu else self.names.candidates(text)

    def _architecture(self, text: str) -> Gpu | None:
        """Return a GPU that stands for a whole architecture, if the text names one.

        Compilers also write `sm_90a`, `compute_89`, `8.9` and `gfx90a:xnack-`. A number such as `12.8` counts
        only if the table has that architecture, since it could be a version of CUDA.
        """
        if capability := re.fullmatch(r"([0-9]+)\.([0-9])[af]?(\+ptx)?", text.strip().lower()):
            return self._archs.get(f"sm{capability[1]}{capability[2]}")
        key = name_key(re.sub(r":(sramecc|xnack).*", "", text))
        arch = re.sub("^(?:sm|compute)([0-9]+)[af]?$", r"sm_\1", key)
        for vendor, pattern in _ARCH_PATTERNS.items():
            if re.fullmatch(pattern, arch):
                return Gpu(arch, vendor, arch)
        return self._archs.get(key)

    def add_file(self, file: Table) -> None:
        """Add the cards and facts of one file in `gpus/`. A card replaces an earlier one of the same name."""
        file.format(1).only(
            *("format", "vendor", "noise", "optional", "lookalikes", "shorthand", "brands", "suffixes"),
            *("driver", "first_backend", "group"),
        )
        vendor = file.choice("vendor", _VENDORS)
        vocabulary, shorthand = self._vocabularies[vendor], file.table("shorthand")
        vocabulary.noise += file.each("noise", _checked_pattern)
        vocabulary.optional.update(file.each("optional", str.lower))
        vocabulary.lookalikes.update(file.each("lookalikes", name_key))
        vocabulary.brands.update(file.each("brands", str.lower))
        vocabulary.suffixes.update(file.each("suffixes", str.lower))
        for pattern in shorthand.data:
            Table({pattern: pattern}, shorthand.where).parsed(pattern, _checked_pattern)
            vocabulary.shorthand[pattern] = shorthand.text(pattern)
        self._add_vendor_facts(file, vendor)
        for group in file.tables("group"):
            group.only(
                *("arch", "source", "cards", "aliases", "shared_names", "pci", "integrated", "display_only"),
                *("min_driver", "min_cuda", "only_on", "hsa_override", "own_kernels"),
            )
            group.texts("source", required=True)
            arch = group.parsed("arch", _arch_checker(vendor))
            self._archs[name_key(arch)] = Gpu(arch, vendor, arch)
            self._add_cards(group, vendor, arch)
            self._add_facts(group, arch)

    def _add_vendor_facts(self, file: Table, vendor: str) -> None:
        if "driver" in file:
            driver = file.table("driver").only(*OSES, "source")
            driver.texts("source", required=True)
            self._vendor_drivers.update({(vendor, os): driver.text(os) for os in OSES if os in driver})
        if "first_backend" in file:
            first = file.table("first_backend").only("backend", "architectures", "source")
            first.texts("source", required=True)
            architectures = first.each("architectures", _arch_checker(vendor), required=True)
            self._first_backends.update(dict.fromkeys(architectures, first.choice("backend", BACKENDS)))

    def _add_cards(self, group: Table, vendor: str, arch: str) -> None:
        pci, aliases = group.table("pci"), group.table("aliases")
        for name in (*group.texts("cards"), *pci.data):
            if not name_key(name):
                group.fail("cards", f"holds {name!r}, which is not a name")
            if name != arch:
                self._cards[name_key(name)] = Gpu(name, vendor, arch)
        self._shared_names.update({Gpu(name, vendor, arch): None for name in group.texts("shared_names")})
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
            driver = group.table("min_driver").only("version", "later", "source")
            driver.texts("source", required=True)
            self._min_drivers[arch] = driver.parsed("version", _matching(_DOTTED, "570"))
            for name in (later := driver.table("later")).data:
                if name_key(name) not in self._cards:
                    later.fail(name, "is not a card")
                self._card_drivers[name_key(name)] = later.parsed(name, _matching(_DOTTED, "570.158.01"))
        if "min_cuda" in group:
            cuda = group.table("min_cuda").only("version", "source")
            cuda.texts("source", required=True)
            self._min_cudas[arch] = cuda.parsed("version", _matching(_DOTTED, "12.9"))
        if "only_on" in group:
            only_on = group.table("only_on").only("platform", "cards", "source")
            only_on.texts("source", required=True)
            keys = only_on.each("cards", name_key) or [arch]
            self._platforms.update(dict.fromkeys(keys, only_on.choice("platform", PLATFORMS)))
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


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
        whole_words(pattern)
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

"""Reading a card's name as drivers, people and shops write it, without guessing.

The page of `matrix site` takes the same steps in `curate/site/names.js`, with `NameIndex.as_json`'s data.
Change the two together: a browser test compares their answers.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from lora_env.target import Gpu
from lora_env.values import Struct, field

LONGEST_NAME = 400
"""No longer text is read as a name. A shop's title has about 200 characters."""
_MOST_WORDS_IN_A_NAME = 6
_SHORTEST_NAME_IN_A_TITLE = 4
"""A shorter name, such as `M2` or `A10`, is too easily something else, unless its vendor is named too."""
_WORD = re.compile(r"[^\W_]+")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<![0-9]) | (?![0-9])")
# This finds the count in `2x3090`, `dual 3090`, `T4 x2` and `3090 2x`.
_COUNT = r"^(?:[0-9]{1,2} ?x|dual|triple|quad) ?|(?<!xt)x ?[0-9]{1,2}$| [0-9]{1,2}x$"


class Vocabulary(Struct, dict=True):
    """What the words in one vendor's card names mean.

    Each vendor has its own vocabulary, so that a `Radeon 840M` is never taken for a GeForce 840M.
    """

    noise: list[str] = field(default_factory=list)
    """Regular expressions for whole lower-case words that say nothing of the chip: `laptop`, `80gb`."""
    optional: set[str] = field(default_factory=set)
    """Words of a card's name that may be left out (`rtx`), but not added: `GTX 4090` is unknown."""
    lookalikes: set[str] = field(default_factory=set)
    """Cards outside the table whose names would pass for the shortened name of a card in it."""
    shorthand: dict[str, str] = field(default_factory=dict)
    """Regular expressions, each with the text that it stands for: the `s` of `4070s` is `super`."""
    brands: set[str] = field(default_factory=set)
    """Words that show a title to be about one of this vendor's cards."""
    suffixes: set[str] = field(default_factory=set)
    """Words that make another card of the name before them. A title with `RTX 4090 Ti` is no RTX 4090."""

    @cached_property
    def _noise(self) -> list[re.Pattern[str]]:
        return [whole_words(pattern) for pattern in self.noise]

    def words(self, text: str) -> list[str]:
        """Return the lower-case words of a name, without the noise."""
        text = " ".join(_words(text))
        for pattern in self._noise:
            text = pattern.sub("", text)
        return text.split()

    def spelled_out(self, text: str) -> list[str]:
        """Return the words of a name with no noise, no count of cards and no shorthand."""
        text = " ".join(self.words(re.sub(_COUNT, "", " ".join(self.words(text)))))
        for pattern, meaning in self.shorthand.items():
            text = re.sub(pattern, meaning.replace("\\", r"\\"), text)
        return text.split()

    def spellings(self, name: str) -> Iterator[tuple[str, int]]:
        """Yield each key under which a name can be found, with the number of words that the key omits."""
        words = self.words(name)
        choices = [(word, "") if word in self.optional else (word,) for word in words]
        for choice in itertools.product(*choices):
            key = _joined([word for word in choice if word])
            if key and (all(choice) or key not in self.lookalikes):
                yield key, choice.count("")


class NameIndex:
    """The cards under every spelling of their names."""

    def __init__(self, vocabularies: Mapping[str, Vocabulary], names: Iterable[tuple[str, Gpu]]) -> None:
        self._vocabularies = vocabularies
        hits: dict[tuple[str, str], list[tuple[int, Gpu]]] = {}
        for name, gpu in names:
            for key, left_out in vocabularies[gpu.vendor].spellings(name):
                hits.setdefault((gpu.vendor, key), []).append((left_out, gpu))
        self._hits = hits
        """The cards under each vendor and spelling, each with the number of words that the spelling omits."""

    def candidates(self, text: str) -> list[Gpu]:
        """Return the cards that the text could name: as it stands, else spelled out, else as a title.

        That order keeps an L40S and a GTX 970M from being read as shorthand.
        """
        if len(text) > LONGEST_NAME:
            return []
        vendors = self._vocabularies.items()
        return (
            self._best((vendor, _joined(vocabulary.words(text))) for vendor, vocabulary in vendors)
            or self._best((vendor, _joined(vocabulary.spelled_out(text))) for vendor, vocabulary in vendors)
            or list(dict.fromkeys(gpu for key in self._keys_in_title(text) for gpu in self._best([key])))
        )

    def _best(self, keys: Iterable[tuple[str, str]]) -> list[Gpu]:
        """Return the cards under these keys. A match that omits no word beats any that omits some."""
        hits = sorted((hit for key in keys for hit in self._hits.get(key, ())), key=lambda hit: hit[0])
        exact = [gpu for left_out, gpu in hits if not left_out]
        return list(dict.fromkeys(exact or [gpu for _, gpu in hits]))

    def _keys_in_title(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield each name that stands whole among other words, taking the longest where names overlap.

        A name must begin with a letter here, since the 5600 of a Ryzen 5 5600 is no Radeon. Nor may it follow
        another vendor's brand, as in `AMD RTX 4090`.
        """
        brands = {brand for known in self._vocabularies.values() for brand in known.brands}
        named = [vendor for vendor, known in self._vocabularies.items() if known.brands & {*_words(text)}]
        for vendor in named or self._vocabularies:
            vocabulary = self._vocabularies[vendor]
            words, start = vocabulary.spelled_out(text), 0
            rivals = brands - vocabulary.brands
            while start < len(words):
                ends = range(min(len(words), start + _MOST_WORDS_IN_A_NAME), start, -1)
                end = next((end for end in ends if (vendor, _joined(words[start:end])) in self._hits), start)
                key = _joined(words[start:end])
                is_distinct = key[:1].isalpha() and (named or len(key) >= _SHORTEST_NAME_IN_A_TITLE)
                before, after = words[start - 1 : start], words[end : end + 1]
                if is_distinct and rivals.isdisjoint(before) and vocabulary.suffixes.isdisjoint(after):
                    yield vendor, key
                start = max(end, start + 1)

    def closest(self, text: str) -> list[str]:
        """Return up to five names of cards that resemble the text."""
        import difflib  # Only an error needs it.

        keys = {vendor: _joined(known.words(text[:100])) for vendor, known in self._vocabularies.items()}
        # The vendor whose filler words explain most of the text is the one that was meant.
        shortest = min(map(len, keys.values()))
        scores: dict[str, float] = {}
        for (vendor, key), hits in self._hits.items():
            if len(keys[vendor]) == shortest:
                score = difflib.SequenceMatcher(None, keys[vendor], key).ratio()
                for _, gpu in hits:
                    scores[gpu.name] = max(score, scores.get(gpu.name, 0))
        best = sorted(scores, key=lambda name: -scores[name])[:5]
        return [name for name in best if scores[name] >= 0.5]

    def as_json(self, numbers: Mapping[Gpu, int]) -> dict[str, Any]:
        """Return all that `names.js` needs. A card is given by its number."""
        vendors: dict[str, dict[str, Any]] = {
            vendor: {
                "noise": vocabulary.noise,
                "shorthand": list(vocabulary.shorthand.items()),
                "brands": sorted(vocabulary.brands),
                "suffixes": sorted(vocabulary.suffixes),
                "keys": [],
            }
            for vendor, vocabulary in self._vocabularies.items()
        }
        for (vendor, key), hits in self._hits.items():
            vendors[vendor]["keys"].append([key, [[left_out, numbers[gpu]] for left_out, gpu in hits]])
        return {
            "vendors": vendors,
            "count": _COUNT,
            "longestName": LONGEST_NAME,
            "mostWords": _MOST_WORDS_IN_A_NAME,
            "shortestInTitle": _SHORTEST_NAME_IN_A_TITLE,
        }


def _words(text: str) -> list[str]:
    text = text.lower().replace("(r)", " ").replace("(tm)", " ").replace("\N{MULTIPLICATION SIGN}", "x")
    return _WORD.findall(text)


def _joined(words: Sequence[str]) -> str:
    """Run words together, as in `7900xtx`. Two numbers stay apart, because `A10 0` is not an A100."""
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", " ".join(words))


@lru_cache(4096)
def name_key(name: str) -> str:
    """Return the form in which two names are compared, which ignores case, spaces and punctuation."""
    return _joined(_words(name))


def whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")

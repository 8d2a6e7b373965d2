// Reads a card's name in the same steps as matrix/gpu_names.py and GpuTable.candidates, from the same data.

const wordsOf = (text) =>
  text.toLowerCase().replace(/\(r\)|\(tm\)/g, " ").replaceAll("×", "x").match(/[\p{L}\p{N}]+/gu) ?? [];
const split = (text) => text.split(" ").filter(Boolean);
const joined = (words) => words.join(" ").replace(/(?<![0-9]) | (?![0-9])/g, "");
const nameKey = (text) => joined(wordsOf(text));
const distinct = (list) => [...new Set(list)];

/** A project's own matrix may hold a pattern that only Python reads. It then matches nothing here. */
function patternOf(source) {
  try {
    return new RegExp(source, "g");
  } catch {
    return /(?!)/g;
  }
}

const VENDORS = Object.values(data.names.vendors).map((vendor) => ({
  ...vendor,
  noise: vendor.noise.map((source) => patternOf(`\\b(?:${source})\\b`)),
  shorthand: vendor.shorthand.map(([source, meaning]) => [patternOf(source), meaning]),
  keys: new Map(vendor.keys),
}));
const BRANDS = VENDORS.flatMap(({ brands }) => brands);

const withoutNoise = (vendor, text) =>
  split(vendor.noise.reduce((rest, pattern) => rest.replace(pattern, ""), wordsOf(text).join(" ")));

function spelledOut(vendor, text) {
  const single = withoutNoise(vendor, text).join(" ").replace(patternOf(data.names.count), "");
  const words = withoutNoise(vendor, single).join(" ");
  return split(vendor.shorthand.reduce((rest, [pattern, meaning]) => rest.replace(pattern, () => meaning), words));
}

/** Returns the cards under these keys. A match that omits no word beats any that omits some. */
function bestCards(keys) {
  const hits = keys.flatMap(([vendor, key]) => vendor.keys.get(key) ?? []).sort(([one], [other]) => one - other);
  const exact = hits.filter(([leftOut]) => !leftOut);
  return distinct((exact.length ? exact : hits).map(([, number]) => data.cards[number]));
}

function* keysInTitle(text) {
  const named = VENDORS.filter(({ brands }) => wordsOf(text).some((word) => brands.includes(word)));
  for (const vendor of named.length ? named : VENDORS) {
    const words = spelledOut(vendor, text);
    for (let start = 0; start < words.length; ) {
      let end = Math.min(words.length, start + data.names.mostWords);
      while (end > start && !vendor.keys.has(joined(words.slice(start, end)))) end--;
      const key = joined(words.slice(start, end));
      const isDistinct = /^\p{L}/u.test(key) && (named.length || key.length >= data.names.shortestInTitle);
      const followsRival = BRANDS.includes(words[start - 1]) && !vendor.brands.includes(words[start - 1]);
      if (isDistinct && !followsRival && !vendor.suffixes.includes(words[end])) yield [vendor, key];
      start = Math.max(end, start + 1);
    }
  }
}

function architectureKey(text) {
  const capability = text.trim().toLowerCase().match(/^([0-9]+)\.([0-9])[af]?(\+ptx)?$/);
  if (capability) return `sm${capability[1]}${capability[2]}`;
  return nameKey(text.replace(/:(sramecc|xnack).*/, "")).replace(/^(?:sm|compute)([0-9]+)[af]?$/, "sm$1");
}

/** Returns the cards that the text could name. */
function candidatesFor(text) {
  if (text.length > data.names.longestName) return [];
  const [arch, key] = [architectureKey(text), nameKey(text)];
  const steps = [
    () => data.cards.filter((card) => nameKey(card.arch) === arch && [card.name, "cpu"].includes(card.arch)),
    () => data.cards.filter((card) => nameKey(card.name) === key),
    () => bestCards(VENDORS.map((vendor) => [vendor, joined(withoutNoise(vendor, text))])),
    () => bestCards(VENDORS.map((vendor) => [vendor, joined(spelledOut(vendor, text))])),
    () => distinct([...keysInTitle(text)].flatMap((found) => bestCards([found]))),
  ];
  return steps.reduce((found, step) => (found.length ? found : step()), []);
}

const knownCards = new Map();

/** Returns the card that the text names, or nothing if it is unknown or fits two architectures. */
function cardFor(text) {
  if (!knownCards.has(text)) {
    const cards = candidatesFor(text);
    knownCards.set(text, cards.every((card) => card.arch === cards[0].arch) ? cards[0] : undefined);
  }
  return knownCards.get(text);
}

/** Returns the cards whose names have most in common with the text, for the visitor to choose from. */
function similarCards(text, cards) {
  const pairsOf = (key) => [...key].slice(1).map((letter, at) => key[at] + letter);
  const keys = VENDORS.map((vendor) => joined(withoutNoise(vendor, text.slice(0, 100))));
  const key = keys.sort((one, other) => one.length - other.length)[0];
  const typed = pairsOf(key);
  const scored = cards.map((card) => {
    const own = pairsOf(nameKey(card.name));
    const shared = typed.filter((pair) => own.includes(pair)).length;
    return [card, Number(Boolean(key) && nameKey(card.name).includes(key)) + (2 * shared) / (typed.length + own.length)];
  });
  return scored.filter(([, score]) => score >= 0.4).sort(([, one], [, other]) => other - one).slice(0, 8).map(([card]) => card);
}

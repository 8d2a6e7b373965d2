// Looks up the answers that data.py worked out, and keeps the visitor's choices in the page's address.

const PLATFORMS = Object.keys(data.targets);
const TOO_OLD = "older";
const CHOICES = ["gpu", "platform", "python", "backend", "driver", "extras", "stack", "torch"];
const isCovered = (card) => PLATFORMS.some((platform) => card.kind in data.targets[platform]);

/** Compares dotted versions over the parts that both have, as lora-env does for drivers. */
function compare(one, other) {
  const [ours, theirs] = [one, other].map((version) => version.split(".").map(Number));
  return ours.map((part, at) => part - (theirs[at] ?? part)).find(Boolean) ?? 0;
}

/** Returns whether a build is what the visitor typed into the filter: 2.5, 2.5.1+cu124, torch==2.5.1 or cu128. */
function isWanted({ release, flavour }, typed) {
  return typed.toLowerCase().replace(/^\s*torch/, "").split(/[\s+=]+/).filter(Boolean).every((part) =>
    (/^v?\d/.test(part) ? `${release}.`.startsWith(`${part.replace(/^v|\.\*?$/g, "")}.`) : flavour.startsWith(part)));
}

/** Returns the stacks of one backend that fit, best first, with the reason why the first is not the newest. */
function stacksOn(way, { python, driver }, wanted) {
  const isKnown = Boolean(way?.drivers.length && driver);
  const bracket = isKnown && driver !== TOO_OLD ? way.drivers.findLastIndex((one) => compare(driver, one) >= 0) : -1;
  const isTooOld = isKnown && bracket < 0;
  const answer = isTooOld ? undefined : way?.pythons[python];
  const cells = new Map(answer ? data.pool[answer.cells] : []);
  const lookIn = (table) => data.pool[table[wanted.join(" ")][bracket + 1]];
  const rows = (answer ? lookIn(answer.orders) : []).map((number) => {
    const [versions, needs, oldestDriver, lacksRocblas, override, cautions] = data.pool[cells.get(number)];
    return { ...data.stacks[number], versions, needs, oldestDriver, lacksRocblas, override, cautions };
  });
  return { way, rows, why: answer ? lookIn(answer.whys) : "", driver: isTooOld ? TOO_OLD : way?.drivers[bracket] ?? "" };
}

/** Returns all that follows from the visitor's choices. A pin names a build, so it outlives a change of system. */
function lookUp(choices) {
  const card = cardFor(choices.gpu);
  const ways = data.targets[choices.platform][card?.kind] ?? [];
  const wanted = data.extras.filter((name) => choices.extras.split(" ").includes(name));
  const pin = data.stacks.find(({ id }) => id === choices.stack)?.build;
  const asked = ways.find(({ backend }) => backend === choices.backend);
  const tried = (asked ? [asked] : [ways[0], ...ways.filter((way) => way.isFallback)]).map((way) => {
    const found = stacksOn(way, choices, wanted);
    const matching = found.rows.filter((row) => isWanted(row, choices.torch));
    return { ...found, matching, pinned: matching.find(({ build }) => build === pin) };
  });
  const found = tried.find(({ pinned }) => pinned) ?? tried.find(({ matching }) => matching.length) ?? tried[0];
  return { ...found, card, ways, wanted, pin, chosen: found.pinned ?? found.matching[0] };
}

/** Returns the first of these systems that has the card, or else any that has. An Apple chip means macOS. */
function platformFor(card, ...preferred) {
  const having = PLATFORMS.filter((platform) => card && card.kind in data.targets[platform]);
  return [card?.platform, ...preferred, ...having].find((one) => having.includes(one))
    ?? [...preferred, ...PLATFORMS].find((one) => PLATFORMS.includes(one));
}

/** Returns the choices in the page's address, and each value there that this page cannot show. */
function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const choices = Object.fromEntries(CHOICES.map((key) => [key, asked.get(key) ?? ""]));
  const unknown = [];
  const keepIf = (key, isKnown) => {
    if (choices[key] && !isKnown) {
      unknown.push([key, choices[key]]);
      choices[key] = "";
    }
  };
  const covered = data.cards.filter(isCovered);
  if (!asked.has("gpu")) choices.gpu = (covered.find(({ name }) => name === "RTX 4090") ?? covered[0]).name;
  keepIf("platform", PLATFORMS.includes(choices.platform));
  keepIf("python", data.pythons.includes(choices.python));
  const here = /Windows/.test(navigator.userAgent) ? "windows-x86_64" : "linux-x86_64";
  choices.platform ||= platformFor(cardFor(choices.gpu), here);
  choices.python ||= data.pythons.includes("3.12") ? "3.12" : data.pythons[0];
  keepIf("backend", lookUp(choices).ways.some(({ backend }) => backend === choices.backend));
  keepIf("driver", choices.driver === TOO_OLD || /^\d{3,}(\.\d+)*$/.test(choices.driver));
  keepIf("stack", data.stacks.some(({ id }) => id === choices.stack));
  const extras = split(choices.extras);
  unknown.push(...extras.filter((name) => !data.extras.includes(name)).map((name) => ["extra", name]));
  choices.extras = extras.filter((name) => data.extras.includes(name)).join(" ");
  return { choices, unknown };
}

function writeAddress(choices) {
  const given = Object.entries(choices).filter(([key, value]) => value || key === "gpu");
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
}

"use strict";
// Looks up the answers that data.py worked out, and shows them. Text from the matrix is never set as HTML.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const NAMES = {
  "linux-x86_64": "Linux", "linux-aarch64": "Linux on ARM", "windows-x86_64": "Windows",
  "macos-arm64": "macOS", "macos-x86_64": "macOS on Intel",
  cuda: "CUDA", rocm: "ROCm", zluda: "ZLUDA", xpu: "XPU", mps: "MPS", cpu: "CPU",
  nvidia: "NVIDIA", amd: "AMD", intel: "Intel", apple: "Apple", "": "Other",
};
const LEVELS = Object.keys(data.evidence);
const PLATFORMS = Object.keys(data.targets);
const FEW = 6;
const named = (id) => NAMES[id] ?? id;
const plain = (text) => text.toLowerCase().replace(/nvidia|geforce|radeon|amd|[^\p{L}\p{N}]/gu, "");
const cards = data.architectures.flatMap(({ arch, cards }) =>
  [...cards, [arch, arch]].map(([name, argument]) => ({ name, argument, arch })));

let state;
let showsAll = false;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const level = (name) => element("span", { class: `level ${name}` }, name);

function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const among = (key, known, usual) => [asked.get(key), usual, ...known].find((one) => known.includes(one));
  const here = /Windows/.test(navigator.userAgent) ? "windows-x86_64" : "linux-x86_64";
  state = {
    gpu: asked.get("gpu") ?? (cards.find((card) => card.name === "RTX 4090") ?? cards[0]).name,
    platform: among("platform", PLATFORMS, here),
    python: among("python", data.pythons, "3.12"),
    ...Object.fromEntries(["backend", "driver", "extras", "stack"].map((key) => [key, asked.get(key) ?? ""])),
  };
}

function change(changes) {
  state = { ...state, stack: "", ...changes };
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`);
  show();
}

/** Finds a card by its whole name only, since a similar name could be another architecture. */
function cardFor(text) {
  const same = cards.filter((card) => plain(text) && plain(card.name) === plain(text));
  const isClear = same.every((card) => card.arch === same[0].arch);
  return cards.find((card) => card.name === text) ?? (isClear ? same[0] : undefined);
}

/** Returns the stacks that fit, best first, and the options that the user had. */
function lookUp({ gpu, platform, python, backend, driver, extras }) {
  const card = cardFor(gpu);
  const ways = data.targets[platform][card?.arch] ?? [];
  const way = ways.find((one) => one.backend === backend) ?? ways[0];
  const wanted = data.extras.filter((name) => extras.split(" ").includes(name));
  const known = way?.drivers.indexOf(driver) ?? -1;
  const answer = way?.pythons[python];
  const cells = new Map(answer ? data.pool[answer.cells] : []);
  const rows = (answer ? data.pool[answer.orders[wanted.join(" ")][known + 1]] : []).map((number) => {
    const versions = data.pool[cells.get(number)];
    return { ...data.stacks[number], versions, override: versions[data.columns.length] };
  });
  return { card, ways, way, wanted, rows, driver: known < 0 ? "" : driver };
}

function offer(id, options, chosen) {
  const select = $(id);
  if (select.dataset.options !== JSON.stringify(options)) {
    select.dataset.options = JSON.stringify(options);
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  }
  select.value = chosen;
}

function showQuestion({ ways, way, wanted, driver }) {
  if ($("gpu").value !== state.gpu) $("gpu").value = state.gpu;
  offer("platform", PLATFORMS.map((id) => [id, named(id)]), state.platform);
  offer("python", data.pythons.map((python) => [python, python]), state.python);
  offer("backend", ways.map(({ backend }) => [backend, named(backend)]), way?.backend);
  const drivers = (way?.drivers ?? []).map((one, at, all) =>
    [one, all[at + 1] ? `${one} to ${parseInt(all[at + 1]) - 1}` : `${one} or later`]);
  offer("driver", [["", "Not sure"], ...drivers], driver);
  $("backend").parentElement.hidden = ways.length < 2;
  $("driver").parentElement.hidden = !drivers.length;
  for (const box of $("extras").elements) box.checked = wanted.includes(box.value);
}

function commandFor({ card, ways, way, wanted, driver, rows }, row) {
  const [os, arch] = state.platform.split("-");
  const packages = data.basics.map((name) => (name === "torch" && row !== rows[0] ? `torch==${row.build}` : name));
  const gpu = card.argument.includes(" ") ? `"${card.argument}"` : card.argument;
  return [
    "lora-env lock", ...packages, ...wanted, `--gpu ${gpu}`, `--os ${os}`, `--arch ${arch}`, `--python ${state.python}`,
    ...(ways.length > 1 ? [`--backend ${way.backend}`] : []),
    ...(driver ? [`--driver ${driver}`] : []),
  ];
}

function notesFor({ way, driver }, row) {
  return [
    way.drivers.length && !driver && "On your own machine, lock reads the driver and may take a newer stack.",
    row.override && `This build has no kernels for this card. It runs a related card's, under HSA_OVERRIDE_GFX_VERSION=${row.override}.`,
    way.lacksRocblas && "The HIP SDK has no rocBLAS kernels for this card; the community's files must be added to it.",
    data.overlaid && "This page includes a project's own matrix files. The command needs the same --matrix or setting.",
  ].filter(Boolean);
}

function showChosen(found, row) {
  $("verdict").textContent = `torch ${row.build} fits: ${found.card.name}, ${named(state.platform)}, Python ${state.python}`;
  const facts = [
    ["runtime", row.runtime], ["from", row.index], ["driver", row.driver && `${row.driver}+`],
    ...data.columns.map((column, at) => [column, row.versions[at]]),
  ];
  $("versions").replaceChildren(...facts.filter(([, value]) => value).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  $("command").replaceChildren(...commandFor(found, row).flatMap((part) => [" ", element("span", {}, part)]).slice(1));
  $("copy").textContent = "Copy";
  $("notes").replaceChildren(...notesFor(found, row).map((note) => element("li", {}, note)));
  $("evidence").replaceChildren("Evidence: ", level(row.evidence), ` (${data.evidence[row.evidence]})`);
  $("sources").replaceChildren(...[...row.runs, `Source: ${row.source}`].map((text) => element("p", {}, text)));
}

/** Returns the single changes to the user's choices after which some stack fits. */
function waysOut({ card, ways, wanted, driver }) {
  if (!card) {
    const near = cards.filter(({ name }) => plain(name).includes(plain(state.gpu)) && plain(state.gpu));
    return near.slice(0, 8).map(({ name }) => [name, { gpu: name }]);
  }
  return [
    ...wanted.map((name) => [`Without ${name}`, { extras: wanted.filter((one) => one !== name).join(" ") }]),
    ...(driver ? [["With a newer driver", { driver: "" }]] : []),
    ...ways.map(({ backend }) => [named(backend), { backend }]),
    ...data.pythons.map((python) => [`Python ${python}`, { python }]),
    ...PLATFORMS.map((platform) => [named(platform), { platform }]),
  ].filter(([, changes]) => lookUp({ ...state, ...changes }).rows.length);
}

function showRefusal(found) {
  const buttons = waysOut(found).map(([text, changes]) => {
    const button = element("button", { type: "button" }, text);
    button.onclick = () => {
      change(changes);
      $($("chosen").hidden ? "gpu" : "copy").focus();
    };
    return button;
  });
  const [verdict, withButtons, without] = found.card
    ? [`No stack fits: ${found.card.name}, ${named(state.platform)}, Python ${state.python}`, "One of these would:", "The grid below shows what each GPU has."]
    : [buttons.length || !state.gpu.trim() ? "Which GPU?" : `The matrix has no GPU named “${state.gpu}”`, "Choose one, or keep typing:", "Type its model or architecture. lora-env detect prints both."];
  $("verdict").textContent = verdict;
  $("ways-out").replaceChildren(element("p", { class: "quiet" }, buttons.length ? withButtons : without), ...buttons);
}

function showStacks(rows, chosen) {
  const columns = data.columns.map((_, at) => at).filter((at) => rows.some((row) => row.versions[at]));
  const heads = ["evidence", "from", ...columns.map((at) => data.columns[at])];
  const shown = rows.filter((row, at) => showsAll || at < FEW || row === chosen);
  const hadFocus = $("stacks").contains(document.activeElement);
  $("fitting-title").textContent = rows.length === 1 ? "1 stack fits" : `${rows.length} stacks fit`;
  $("stacks").replaceChildren(
    element("thead", {}, element("tr", {},
      element("th", { scope: "col", class: "corner" }, "torch"),
      ...heads.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, ...shown.map((row) => element("tr", row === chosen ? { class: "current" } : {},
      element("th", { scope: "row" }, element("label", {},
        element("input", { type: "radio", name: "stack", value: row.id, ...(row === chosen && { checked: "" }) }),
        row.build)),
      ...[level(row.evidence), row.index, ...columns.map((at) => row.versions[at] || "–")].map((one) => element("td", {}, one))))));
  if (hadFocus) $("stacks").querySelector(":checked")?.focus();
  $("more").hidden = rows.length <= FEW;
  $("more").textContent = showsAll ? "Show fewer" : `Show all ${rows.length}`;
  $("more").setAttribute("aria-expanded", showsAll);
}

function stacksOf(arch) {
  const answers = data.targets[state.platform][arch].flatMap((way) => Object.values(way.pythons));
  return [...new Set(answers.flatMap((answer) => data.pool[answer.orders[""][0]]))].map((number) => data.stacks[number]);
}

function gridRow({ arch, cards }) {
  const stacks = stacksOf(arch);
  const names = cards.map(([name]) => name).join(", ");
  const cells = data.releases.map((release) => {
    const own = stacks.filter((stack) => stack.release === release);
    const best = LEVELS.find((name) => own.some((stack) => stack.evidence === name));
    const text = best ? `${[...new Set(own.map((stack) => stack.flavour))].sort().join(", ")} (${best})` : "none";
    return element("td", { class: best ? `filled ${best}` : "", title: `torch ${release} on ${arch}: ${text}` },
      element("span", { class: "unseen" }, text));
  });
  return element("tr", { "data-arch": arch },
    element("th", { scope: "row", title: names }, element("b", {}, arch), element("small", {}, names)), ...cells);
}

function drawGrid() {
  const minorOf = (release) => release.split(".", 2).join(".");
  const minors = [...new Set(data.releases.map(minorOf))];
  const here = data.architectures.filter(({ arch }) => arch in data.targets[state.platform]);
  const minorHeads = (tag, attributes) => minors.map((minor) =>
    element(tag, { ...attributes, colspan: data.releases.filter((one) => minorOf(one) === minor).length }, minor));
  $("grid-title").textContent = `Where support begins and ends on ${named(state.platform)}`;
  $("grid").dataset.platform = state.platform;
  $("grid").replaceChildren(
    element("thead", {},
      element("tr", {}, element("th", { rowspan: 2, class: "corner" }, "GPU \\ torch"), ...minorHeads("th", { class: "minor" })),
      element("tr", {}, ...data.releases.map((one) =>
        element("th", { scope: "col", "aria-label": one }, one.slice(minorOf(one).length))))),
    ...[...new Set(here.map(({ vendor }) => vendor))].map((vendor, at) => element("tbody", {},
      element("tr", {}, element("th", { scope: "rowgroup", class: "corner" }, named(vendor)),
        ...(at ? minorHeads("th", { class: "minor", "aria-hidden": true }) : [])),
      ...here.filter((one) => one.vendor === vendor).map(gridRow))));
  // A narrow screen starts at the newest releases.
  $("grid").parentElement.scrollLeft = $("grid").scrollWidth;
}

function show() {
  const found = lookUp(state);
  const chosen = found.rows.find((row) => row.id === state.stack) ?? found.rows[0];
  showQuestion(found);
  $("chosen").hidden = $("fitting").hidden = !chosen;
  $("ways-out").hidden = Boolean(chosen);
  if (chosen) showChosen(found, chosen);
  else showRefusal(found);
  showStacks(found.rows, chosen);
  if ($("grid").dataset.platform !== state.platform) drawGrid();
  for (const row of $("grid").querySelectorAll("[data-arch]")) {
    row.classList.toggle("current", row.dataset.arch === found.card?.arch);
  }
}

async function copy() {
  try {
    await navigator.clipboard.writeText($("command").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // The clipboard is closed to a page that comes over plain http.
    getSelection().selectAllChildren($("command"));
    $("copy").textContent = "Selected";
  }
}

$("cards").append(...cards.filter(({ name, arch }) => name !== arch).map(({ name, arch }) => new Option(`${name} (${arch})`, name)));
$("extras").append(...data.extras.map((name) => element("label", {}, element("input", { type: "checkbox", value: name }), name)));
$("legend").append(...LEVELS.filter((name) => data.stacks.some((stack) => stack.evidence === name))
  .map((name) => element("li", {}, level(name), ` ${data.evidence[name]}`)));
$("question").onsubmit = (event) => event.preventDefault();
$("question").oninput = ({ target }) => change(target.type === "checkbox"
  ? { extras: [...$("extras").querySelectorAll(":checked")].map((box) => box.value).join(" ") }
  : { [target.id]: target.value });
$("stacks").onchange = ({ target }) => change({ stack: target.value });
$("more").onclick = () => {
  showsAll = !showsAll;
  show();
};
$("copy").onclick = copy;
onhashchange = () => {
  readAddress();
  show();
};
document.querySelector("main").hidden = false;
onhashchange();

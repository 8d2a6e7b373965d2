// Shows the question, the answer and the list of stacks, and reacts to the visitor.

const FEW = 6;
const ABOUT = {
  rocm: "AMD's own build of torch for Radeons.",
  zluda: "Runs NVIDIA's CUDA build of torch on a Radeon, through AMD's HIP SDK.",
};

let showsAll = false;
/** The system that the visitor last chose, to return to after a card that exists only on another. */
let ownPlatform;
/** The values in the link that this page does not know. */
let unknownInLink = [];

function change(changes) {
  const card = "gpu" in changes ? cardFor(changes.gpu) : undefined;
  ownPlatform = changes.platform ?? ownPlatform;
  // A backend that was chosen for one card or system says nothing about another.
  const moved = card || "platform" in changes ? { backend: "" } : {};
  state = { ...state, ...moved, ...(card && { platform: platformFor(card, ownPlatform) }), ...changes };
  unknownInLink = [];
  writeAddress(state);
  show();
}

function goToAnswer() {
  $("verdict").focus({ preventScroll: true });
  $("answer").scrollIntoView({ block: "start" });
}

const changeButton = (text, changes) => button([text], () => {
  change(changes);
  $("verdict").focus();
});

function offer(id, options, chosen) {
  const select = $(id);
  if (select.dataset.options !== JSON.stringify(options)) {
    select.dataset.options = JSON.stringify(options);
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  }
  select.value = chosen;
}

function showQuestion({ ways, way, wanted, driver }) {
  for (const id of ["gpu", "torch"]) if ($(id).value !== state[id]) $(id).value = state[id];
  offer("platform", PLATFORMS.map((id) => [id, named(id)]), state.platform);
  offer("python", data.pythons.map((python) => [python, python]), state.python);
  offer("backend", ways.map(({ backend }) => [backend, named(backend)]), way?.backend);
  const drivers = way?.drivers ?? [];
  const brackets = drivers.map((one, at) => [one, drivers[at + 1] ? `${one} to ${parseInt(drivers[at + 1]) - 1}` : `${one} or later`]);
  offer("driver", [["", "Not sure"], [TOO_OLD, `Older than ${drivers[0]}`], ...brackets], driver);
  $("backend").parentElement.hidden = ways.length < 2;
  $("driver").parentElement.hidden = !drivers.length;
  for (const box of $("extras").elements) box.checked = wanted.includes(box.value);
  const explained = ways.filter(({ backend }) => backend in ABOUT);
  $("backends").replaceChildren(
    ...(explained.length > 1 ? [element("p", {}, "A Radeon has two ways to run torch on this system. Choose one under Backend.")] : []),
    ...explained.map(({ backend }) => element("p", {}, element("b", {}, `${named(backend)}: `), ABOUT[backend])));
}

function commandFor({ card, ways, way, wanted, driver, chosen, pinned }) {
  const [os, arch] = state.platform.split("-");
  const isPinned = pinned || state.torch.trim();
  const packages = data.basics.map((name) => (name === "torch" && isPinned ? `torch==${chosen.build}` : name));
  const gpu = card.argument.includes(" ") ? `"${card.argument}"` : card.argument;
  return [
    "lora-env lock", ...packages, ...wanted, `--gpu ${gpu}`, `--os ${os}`, `--arch ${arch}`, `--python ${state.python}`,
    ...(ways.length > 1 ? [`--backend ${way.backend}`] : []),
    ...(driver ? [`--driver ${state.driver}`] : []),
  ];
}

const newestOf = (rows) => rows.reduce((best, row) => (compare(row.release, best.release) > 0 ? row : best));

/** Returns each note as the parts of a list item. */
function notesFor({ way, driver, rows, why, chosen, pin, pinned, wanted }) {
  const newest = newestOf(rows);
  return [
    pinned && [`You pinned torch ${pin}. `, changeButton("Unpin", { stack: "" })],
    pin && !pinned && [`Your pin, torch ${pin}, does not fit these choices, so it is not used. `, changeButton("Unpin", { stack: "" })],
    why && chosen === rows[0] && !pinned && [
      `The newest torch for this card is ${newest.build}. lock prefers ${chosen.release}, as ${why}. `,
      changeButton(`Use ${newest.release}`, { stack: newest.id, torch: "" }),
    ],
    way.drivers.length && !driver && ["On your own machine, lock reads the driver's version itself."],
    chosen.override && [`This build has no kernels for this card. It runs a related card's, under HSA_OVERRIDE_GFX_VERSION=${chosen.override}.`],
    chosen.lacksRocblas && ["The HIP SDK has no rocBLAS kernels for this card; the community's files must be added to it."],
    ...chosen.cautions.map(([column, text]) => (wanted.includes(column) || !data.extras.includes(column)) && [text]),
    data.overlaid && ["This page includes a project's own matrix files. The command needs the same --matrix or setting."],
  ].filter(Boolean);
}

function showChosen(found) {
  const row = found.chosen;
  $("verdict").textContent = `torch ${row.build} fits: ${found.card.name}, ${named(state.platform)}, Python ${state.python}`;
  const facts = [
    ["runtime", found.way.backend === "zluda" ? `${row.runtime} on ZLUDA` : row.runtime], ["from", row.index],
    ["driver", row.oldestDriver && `${row.oldestDriver}+`],
    ...data.columns.map((column, at) => [column, row.versions[at]]),
  ];
  $("versions").replaceChildren(...facts.filter(([, value]) => value).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  $("needs").textContent = row.needs;
  $("needs").parentElement.hidden = !row.needs;
  $("command").replaceChildren(...commandFor(found).flatMap((part) => [" ", element("span", {}, part)]).slice(1));
  $("copy").textContent = "Copy";
  $("notes").replaceChildren(...notesFor(found).map((parts) => element("li", {}, ...parts)));
  $("evidence").replaceChildren("Evidence: ", level(row.evidence), ` (${data.evidence[row.evidence]})`);
  $("sources").replaceChildren(...[...row.runs, `Source: ${row.source}`].map((text) => element("p", {}, text)));
}

/** Returns the single changes to the visitor's choices after which some stack fits. */
function waysOut({ ways, way, wanted, driver }) {
  const newerDriver = driver && way.drivers.find((one) => lookUp({ ...state, driver: one }).chosen);
  return [
    ...wanted.map((name) => [`Without ${name}`, { extras: wanted.filter((one) => one !== name).join(" ") }]),
    ...(newerDriver ? [[`With driver ${newerDriver} or later`, { driver: newerDriver }]] : []),
    ["Any torch", { torch: "" }],
    ...ways.map(({ backend }) => [named(backend), { backend }]),
    ...data.pythons.map((python) => [`Python ${python}`, { python }]),
    ...PLATFORMS.map((platform) => [named(platform), { platform, backend: "" }]),
  ].filter(([, changes]) => lookUp({ ...state, ...changes }).chosen);
}

/** Returns the heading, the advice and the choices for a text that names no one card. */
function askForCard() {
  const candidates = candidatesFor(state.gpu);
  if (candidates.length) {
    const choices = candidates.map(({ name, arch, argument }) => [`${name} (${arch})`, { gpu: argument }]);
    return [`“${state.gpu}” could be more than one GPU`, "Which is yours? lora-env detect prints its architecture.", choices];
  }
  const similar = similarCards(state.gpu, data.cards.filter(isCovered)).map(({ name }) => [name, { gpu: name }]);
  if (similar.length) return ["Which GPU?", "Choose one, or keep typing:", similar];
  const heading = state.gpu.trim() ? `The matrix has no GPU named “${state.gpu}”` : "Which GPU?";
  return [heading, "Type its model or architecture. lora-env detect prints both.", []];
}

function explainRefusal(found) {
  const { card, way, driver } = found;
  if (!isCovered(card)) return [`This page leaves out “${card.name}”`, "lora-env matrix list --gpu answers for any card.", []];
  const choices = waysOut(found);
  if (driver === TOO_OLD) {
    return [`Update your NVIDIA driver: the ${card.name} needs ${way.drivers[0]} or later`, "No build of torch runs on this card with an older one.", choices];
  }
  const subject = state.torch.trim() ? ` with “${state.torch.trim()}”` : "";
  return [
    `No stack${subject} fits: ${card.name}, ${named(state.platform)}, Python ${state.python}`,
    choices.length ? "One of these would:" : "The grid below shows what each GPU has.",
    choices,
  ];
}

function showRefusal(found) {
  const [heading, advice, choices] = found.card ? explainRefusal(found) : askForCard();
  $("verdict").textContent = heading;
  $("ways-out").replaceChildren(element("p", { class: "quiet" }, advice), ...choices.map((choice) => changeButton(...choice)));
}

function showStacks({ rows, matching, chosen }) {
  const columns = data.columns.map((_, at) => at).filter((at) => rows.some((row) => row.versions[at]));
  const cellsOf = (row) => [
    ["evidence", level(row.evidence)], ["from", row.index],
    ...(row.oldestDriver ? [["driver", `${row.oldestDriver}+`]] : []),
    ...columns.map((at) => [data.columns[at], row.versions[at] || "–"]),
  ];
  const newest = rows.length && newestOf(rows);
  const tagOf = (row) => (row === rows[0] ? ["lock's choice"] : row === newest ? ["newest"] : []);
  const sorted = [...matching].sort((one, other) => (other === rows[0]) - (one === rows[0]) || compare(other.release, one.release));
  const shown = sorted.filter((row, at) => showsAll || at < FEW || row === chosen);
  const hadFocus = $("stacks").contains(document.activeElement);
  const count = matching.length < rows.length ? `${matching.length} of ${rows.length}` : rows.length;
  $("fitting-title").textContent = count === 1 ? "1 stack fits" : `${count} stacks fit`;
  $("stacks").hidden = !chosen;
  $("stacks").replaceChildren(
    element("thead", {}, element("tr", {},
      ...["torch", ...(chosen ? cellsOf(chosen) : []).map(([name]) => name)].map((name) => element("th", { scope: "col" }, name)))),
    element("tbody", {}, ...shown.map((row) => element("tr", row === chosen ? { class: "current" } : {},
      element("th", { scope: "row" }, element("label", {},
        element("input", { type: "radio", name: "stack", value: row.id, ...(row === chosen && { checked: "" }) }),
        row.build, ...tagOf(row).map((tag) => element("small", {}, tag)))),
      ...cellsOf(row).map(([name, value]) => element("td", { "data-label": name }, value))))));
  if (hadFocus) $("stacks").querySelector(":checked")?.focus();
  $("more").hidden = matching.length <= FEW;
  $("more").textContent = showsAll ? "Show fewer" : `Show all ${matching.length}`;
  $("more").setAttribute("aria-expanded", showsAll);
}

function show() {
  const found = lookUp(state);
  const unknown = unknownInLink.map(([key, value]) => `the ${key} “${value}”`).join(" or ");
  $("link-notice").textContent = unknown && `This page does not know ${unknown} in your link, so it may not show what the sender saw.`;
  showQuestion(found);
  $("chosen").hidden = !found.chosen;
  $("ways-out").hidden = Boolean(found.chosen);
  $("fitting").hidden = !found.rows.length && !state.torch && document.activeElement !== $("torch");
  if (found.chosen) showChosen(found);
  else showRefusal(found);
  $("reminder-text").textContent = $("verdict").textContent;
  showStacks(found);
  showGrid(found.card);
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

$("cards").append(...data.cards.filter((card) => card.name !== card.arch && isCovered(card))
  .map(({ name, arch }) => new Option(`${name} (${arch})`, name)));
$("extras").append(...data.extras.map((name) => element("label", {}, element("input", { type: "checkbox", value: name }), name)));
$("legend").append(...LEVELS.filter((name) => data.stacks.some((stack) => stack.evidence === name))
  .map((name) => element("li", {}, level(name), ` ${data.evidence[name]}`)));
if (data.repository) $("install").textContent = `pip install git+${data.repository}`;
$("install-from").hidden = Boolean(data.repository);
$("question").onsubmit = (event) => event.preventDefault();
$("question").oninput = ({ target }) => change(target.type === "checkbox"
  ? { extras: [...$("extras").querySelectorAll(":checked")].map((box) => box.value).join(" ") }
  : { [target.id]: target.value });
$("torch").oninput = () => change({ torch: $("torch").value, stack: "" });
// A row that is already marked fires no change event, and choosing it must pin it all the same.
$("stacks").onclick = ({ target }) => void (target.type === "radio" && change({ stack: target.value }));
$("stacks").onkeydown = (event) => {
  if (![" ", "Enter"].includes(event.key)) return;
  event.preventDefault();
  change({ stack: event.target.value });
};
$("more").onclick = () => {
  showsAll = !showsAll;
  show();
};
$("copy").onclick = copy;
$("to-answer").onclick = goToAnswer;
new IntersectionObserver((entries) => ($("reminder").hidden = entries.at(-1).isIntersecting)).observe($("verdict"));
onhashchange = () => {
  ({ choices: state, unknown: unknownInLink } = readAddress());
  ownPlatform = state.platform;
  // The address then holds every choice, so that even an untouched page can be shared as it is seen.
  if (!unknownInLink.length) writeAddress(state);
  show();
};
document.querySelector("main").hidden = false;
onhashchange();

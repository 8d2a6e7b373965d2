// Draws the grid of GPUs by torch release. A filled cell is a button that lists its builds.

const cardsOf = (arch) => data.cards.filter((card) =>
  card.arch === arch && card.kind in data.targets[state.platform] && ["", state.platform].includes(card.platform));

/** Returns the builds that serve a card on this system, each with a backend and a Python on which it does. */
function buildsFor(card) {
  const builds = new Map();
  for (const way of data.targets[state.platform][card.kind]) {
    for (const python of [...data.pythons, state.python].filter((one) => way.pythons[one])) {
      for (const number of data.pool[way.pythons[python].orders[""][0]]) {
        builds.set(number, { ...data.stacks[number], backend: way.backend, python });
      }
    }
  }
  return [...builds.values()];
}

/** Returns the visitor's card if it is of this architecture, and else the architecture itself or a card of it. */
function cardOfRow(arch) {
  const cards = cardsOf(arch);
  return cards.find((card) => card === cardFor(state.gpu)) ?? cards.find(({ name }) => name === arch) ?? cards[0];
}

function showBuilds(cell, arch, release) {
  const card = cardOfRow(arch);
  const buttons = buildsFor(card).filter((build) => build.release === release).map(({ id, build, backend, python, evidence }) =>
    button([`${build} on ${named(backend)} `, level(evidence)], () => {
      const wish = { gpu: card === cardFor(state.gpu) ? state.gpu : card.name, backend, python, stack: id, torch: "" };
      change(lookUp({ ...state, ...wish }).pinned ? wish : { ...wish, extras: "", driver: "" });
      goToAnswer();
    }));
  const cards = cardsOf(arch).filter(({ name }) => name !== arch).map(({ name }) => name);
  $("builds").replaceChildren(
    element("p", {}, element("b", {}, `torch ${release} on ${arch}.`), " Choose a build to see its command."),
    ...buttons, element("p", { class: "quiet" }, cards.join(", ")));
  $("grid").querySelector("[aria-expanded=true]")?.setAttribute("aria-expanded", false);
  cell.setAttribute("aria-expanded", true);
  $("builds").hidden = false;
  $("builds").scrollIntoView({ block: "nearest" });
}

function gridRow(arch) {
  const builds = buildsFor(cardOfRow(arch));
  const names = cardsOf(arch).map(({ name }) => name).filter((name) => name !== arch).join(", ");
  const cells = data.releases.map((release) => {
    const own = builds.filter((build) => build.release === release);
    const best = LEVELS.find((name) => own.some(({ evidence }) => evidence === name));
    if (!best) return element("td", {}, element("span", { class: "unseen" }, "none"));
    const title = `torch ${release} on ${arch}: ${distinct(own.map(({ flavour }) => flavour)).sort().join(", ")} (${best})`;
    const cell = element("button", { type: "button", tabindex: -1, "aria-label": title, "aria-controls": "builds", "aria-expanded": false });
    cell.onclick = () => showBuilds(cell, arch, release);
    return element("td", { class: `filled ${best}`, title }, cell);
  });
  return element("tr", { "data-arch": arch },
    element("th", { scope: "row", title: names }, element("b", {}, arch), element("small", {}, names)), ...cells);
}

function drawGrid() {
  const minorOf = (release) => release.split(".", 2).join(".");
  const here = data.architectures.filter((arch) => cardsOf(arch).length);
  const vendorOf = (arch) => cardsOf(arch)[0].vendor;
  $("grid-title").textContent = `Where support begins and ends on ${named(state.platform)}`;
  $("grid").dataset.platform = state.platform;
  $("builds").hidden = true;
  $("grid").replaceChildren(
    element("thead", {},
      element("tr", {}, element("th", { rowspan: 2, class: "corner" }, "GPU \\ torch"),
        ...distinct(data.releases.map(minorOf)).map((minor) =>
          element("th", { class: "minor", colspan: data.releases.filter((one) => minorOf(one) === minor).length }, minor))),
      element("tr", {}, ...data.releases.map((one) =>
        element("th", { scope: "col", "aria-label": one }, one.slice(minorOf(one).length))))),
    ...distinct(here.map(vendorOf)).map((vendor) => element("tbody", {},
      element("tr", {}, element("th", { scope: "rowgroup", class: "corner" }, named(vendor))),
      ...here.filter((arch) => vendorOf(arch) === vendor).map(gridRow))));
  // A narrow screen starts at the newest releases.
  $("grid").parentElement.scrollLeft = $("grid").scrollWidth;
}

/** Makes one cell the grid's only stop for the Tab key. The arrow keys reach the others. */
function makeTabStop(cell) {
  $("grid").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  cell?.setAttribute("tabindex", 0);
}

function showGrid(card) {
  if ($("grid").dataset.platform !== state.platform) drawGrid();
  const before = $("grid").querySelector(".current");
  for (const row of $("grid").querySelectorAll("[data-arch]")) row.classList.toggle("current", row.dataset.arch === card?.arch);
  const row = $("grid").querySelector(".current");
  if (row && row === before) return;
  if (row) $("grid").parentElement.scrollTop = row.offsetTop - $("grid").parentElement.clientHeight / 2;
  makeTabStop([...(row?.querySelectorAll("button") ?? [])].at(-1) ?? $("grid").querySelector("button"));
}

function moveInGrid(event) {
  const columnOf = (cell) => cell.parentElement.cellIndex;
  const rows = [...$("grid").querySelectorAll("[data-arch]")].map((row) => [...row.querySelectorAll("button")]).filter((row) => row.length);
  const down = rows.findIndex((row) => row.includes(event.target));
  if (down < 0) return;
  const row = rows[down];
  const distance = (cell) => Math.abs(columnOf(cell) - columnOf(event.target));
  const nearest = (cells) => cells?.reduce((best, cell) => (distance(cell) < distance(best) ? cell : best));
  const moves = {
    ArrowLeft: row[row.indexOf(event.target) - 1], ArrowRight: row[row.indexOf(event.target) + 1],
    ArrowUp: nearest(rows[down - 1]), ArrowDown: nearest(rows[down + 1]), Home: row[0], End: row.at(-1),
  };
  if (!(event.key in moves)) return;
  event.preventDefault();
  moves[event.key]?.focus();
}

$("grid").onkeydown = moveInGrid;
$("grid").addEventListener("focusin", ({ target }) => makeTabStop(target));

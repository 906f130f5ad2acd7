// The image cards. The DOM has only one page of them, so rendering time does not grow with the dataset.
const CARDS_PER_PAGE = 60;
// Null if the cards must be rebuilt.
let pageIndex = null;
// Each has `listIndex`, the index of its row in `filteredRows`.
let cards = [];

function createThumbnail(row) {
  const url = getThumbnailUrl(row);
  if (url) return createElement("img", { src: url, alt: row.fileName });
  return createElement("span", { className: "no-thumbnail" }, "No thumbnail. Enlarge it for a link to the file.");
}

function getDecisionState(row) {
  if (row.decision === null) return row.keepRecord && getCurrentList().isGrouped ? "kept" : "";
  if (isRemoved(row)) return "removed";
  return isRelabeled(row) ? "relabelled" : "kept";
}

function describeDecision(row) {
  const state = getDecisionState(row);
  if (state === "") return "";
  if (row.decision === null) return "Copy kept";
  const classTitle = getClassTitle(getCurrentLabel(row));
  const text = { kept: "Kept", removed: "Removed", relabelled: `Now ${classTitle}` }[state];
  return row.decision.bulk ? `${text} (in bulk)` : text;
}

function formatProbability(row, label) {
  const probability = getProbability(row, label);
  if (probability === null) return "";
  return `${probability < 0.01 ? "<1" : Math.min(99, Math.floor(100 * probability + 1e-6))}%`;
}

// Fills `button` with the class `label` and its probability for `row`, or hides it if `label` is null.
function renderClassButton(button, row, label) {
  button.hidden = label === null;
  button.querySelector("b").textContent = button.hidden ? "" : getClassTitle(label);
  button.querySelector(".probability").textContent = button.hidden ? "" : formatProbability(row, label);
}

function getTags(row) {
  const identicalCount = getIdenticalRows(row).length;
  return [
    (isHeldOut(row) || view.list === "leaks") && SPLIT_TITLES[row.split],
    row.isLabelIssue && row.suggestedClass === null && "worth a look",
    row.outlierScore !== null && "outlier",
    row.qualityIssue,
    row.givenClass === null && "no label",
    row.isConfirmed && "confirmed",
    identicalCount > 1 && `${formatNumber(identicalCount)} identical`,
  ].filter(Boolean);
}

function createCard(listIndex) {
  const row = filteredRows[listIndex];
  const { isGrouped } = getCurrentList();
  const card = getElement("card-template").content.firstElementChild.cloneNode(true);
  const getButton = (action) => card.querySelector(`[data-action=${action}]`);
  card.querySelector(".thumbnail").append(createThumbnail(row));
  card.querySelector(".file").title = row.fileName;
  card.querySelector(".file bdi").textContent = row.fileName;
  card.querySelector(".tags").append(...getTags(row).map((tag) => createElement("span", {}, tag)));
  if (!isGrouped) getButton("keepOnly").remove();
  if (!isGrouped && getIdenticalRows(row).length > 1) getButton("remove").append(" all");
  card.listIndex = listIndex;
  card.onclick = (event) => {
    const action = event.target.closest("[data-action]")?.dataset.action;
    // The second click of a double click would act on the next image.
    if (event.detail > 1 && action !== "select") return;
    if (listIndex !== cursor) setCursor(listIndex);
    if (action) ROW_ACTIONS[action](row, event);
  };
  return card;
}

function renderCardState(card) {
  const row = filteredRows[card.listIndex];
  const state = getDecisionState(row);
  const keepLabel = getKeepLabel(row);
  const suggestedLabel = hasSuggestion(row) ? getSuggestedLabel(row) : null;
  const isCurrent = card.listIndex === cursor;
  card.dataset.state = state;
  card.ariaLabel = `${row.fileName}: ${describeDecision(row) || "undecided"}`;
  card.ariaCurrent = isCurrent;
  card.querySelector(".state").hidden = state === "";
  card.querySelector(".state span").textContent = describeDecision(row);
  renderClassButton(card.querySelector("[data-action=keep]"), row, keepLabel);
  renderClassButton(card.querySelector("[data-action=accept]"), row, suggestedLabel);
  const isPressedByAction = {
    keep: keepLabel !== null && row.decidedLabel === keepLabel,
    accept: suggestedLabel !== null && row.decidedLabel === suggestedLabel,
    choose: ![null, keepLabel, suggestedLabel].includes(row.decidedLabel),
    select: selectedRows.has(row),
    remove: state === "removed",
  };
  card.tabIndex = isCurrent ? 0 : -1;
  for (const button of card.querySelectorAll("button")) {
    button.tabIndex = card.tabIndex;
    if (button.dataset.action in isPressedByAction) button.ariaPressed = isPressedByAction[button.dataset.action];
  }
}

function createDuplicateHeader(row) {
  const group = row.duplicateGroup;
  const suffix = new Set(group.map(getGivenLabel).filter(Boolean)).size > 1 ? ", with different labels" : "";
  return [
    createElement("h3", {}, `Set ${row.groupNumber}: ${formatNumber(group.length)} files${suffix}`),
    createButton(group.length === 2 ? "Keep both" : "Keep all", () => keepAllFiles(row), { ariaKeyShortcuts: "B" }),
  ];
}

// Returns `cards` in a section for each value of `getKey`. `createHeader` takes the first row of a section.
function createSections({ getKey, createHeader }) {
  return [...Map.groupBy(cards, (card) => getKey(filteredRows[card.listIndex])).values()].map((sectionCards) => {
    const header = createElement("header", {}, ...createHeader(filteredRows[sectionCards[0].listIndex]));
    return createElement("section", { style: `--card-count: ${sectionCards.length}` }, header, ...sectionCards);
  });
}

function invalidateCards() {
  pageIndex = null;
}

function renderCards() {
  const pageCount = Math.max(1, Math.ceil(filteredRows.length / CARDS_PER_PAGE));
  const cursorPageIndex = Math.min(pageCount - 1, Math.floor(cursor / CARDS_PER_PAGE));
  if (cursorPageIndex !== pageIndex) {
    pageIndex = cursorPageIndex;
    const startIndex = pageIndex * CARDS_PER_PAGE;
    const { sections } = getCurrentList();
    cards = filteredRows.slice(startIndex, startIndex + CARDS_PER_PAGE).map((_, offset) => createCard(startIndex + offset));
    getElement("cards").className = isClassIndexShown() ? "tiles" : sections?.className ?? "";
    getElement("cards").classList.toggle("previews", view.list === "classes" && view.cluster === null && !isClassIndexShown());
    const children = sections ? createSections(sections) : cards;
    getElement("cards").replaceChildren(...(isClassIndexShown() ? createClassTiles() : children));
    getElement("pager").hidden = pageCount === 1;
    getElement("page").textContent = `Page ${formatNumber(pageIndex + 1)} of ${formatNumber(pageCount)}`;
    getElement("previous").disabled = pageIndex === 0;
    getElement("next").disabled = pageIndex === pageCount - 1;
  }
  cards.forEach(renderCardState);
  getElement("end").hidden = cursor < filteredRows.length || isClassIndexShown();
  if (cursor === filteredRows.length) renderEndOfList();
}

function renderEndOfList() {
  const hasPendingRows = findNextPendingIndex(0) < filteredRows.length;
  const message = hasPendingRows
    ? "This is the end of the list."
    : "This list is done. Save your decisions, or pick another list.";
  getElement("end").firstElementChild.textContent = filteredRows.length ? message : "No image is in this list.";
  getElement("to-skipped").hidden = !hasPendingRows;
}

// Undefined past the end of the list.
const getCurrentGridCard = () => cards[cursor - pageIndex * CARDS_PER_PAGE];

function getFocusTarget() {
  if (getElement("viewer").open) return getElement("viewer-card").firstChild;
  return getCurrentGridCard() ?? getElement("end");
}

function scrollToCurrentCard() {
  getFocusTarget().scrollIntoView({ block: "nearest" });
  // In a low viewport the card does not fit, and its image must be the visible part.
  if (filteredRows[cursor] && !isCurrentCardVisible()) getFocusTarget().firstElementChild.scrollIntoView({ block: "center" });
}

// Whether the center of the current image is in the viewport, and not covered by the header or the footer.
function isCurrentCardVisible() {
  const card = getFocusTarget();
  const { left, top, width, height } = card.querySelector(".thumbnail").getBoundingClientRect();
  return card.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

function focusCurrentCard() {
  getFocusTarget().focus({ preventScroll: true });
  scrollToCurrentCard();
}

// Returns the list index of the card above (`direction` -1) or below (1) the current one.
function findVerticalNeighborIndex(direction) {
  const origin = getCurrentGridCard()?.getBoundingClientRect();
  if (!origin || getElement("viewer").open) return cursor + direction;
  const offsets = cards.map((card) => {
    const { top, left } = card.getBoundingClientRect();
    return { card, vertical: Math.round(top - origin.top) * direction, horizontal: Math.abs(left - origin.left) };
  });
  const [nearest] = offsets.filter(({ vertical }) => vertical > 0)
    .sort((first, second) => first.vertical - second.vertical || first.horizontal - second.horizontal);
  return nearest?.card.listIndex ?? (direction > 0 ? (pageIndex + 1) * CARDS_PER_PAGE : pageIndex * CARDS_PER_PAGE - 1);
}

function moveToCard(listIndex) {
  setCursor(Math.min(listIndex, filteredRows.length - 1));
  focusCurrentCard();
}

function setUpCards() {
  getElement("previous").onclick = () => moveToCard((pageIndex - 1) * CARDS_PER_PAGE);
  getElement("next").onclick = () => moveToCard((pageIndex + 1) * CARDS_PER_PAGE);
  getElement("to-skipped").onclick = () => moveToCard(findNextPendingIndex(0));
}

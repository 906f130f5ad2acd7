// Keyboard shortcuts and initialization. The tables are indexed by `event.key` in lower case.
const ROW_ACTION_KEYS = {
  a: "accept", k: "keep", r: "keep", c: "choose", x: "remove", delete: "remove", o: "keepOnly", b: "keepAll",
  backspace: "clear", m: "select",
};
const COMMAND_KEYS = { u: undoLastStep, s: saveDecisions };
// Each returns the list index to select.
const NAVIGATION_KEYS = {
  arrowleft: () => cursor - 1,
  arrowright: () => cursor + 1,
  arrowup: () => findVerticalNeighborIndex(-1),
  arrowdown: () => findVerticalNeighborIndex(1),
};

function renderPage() {
  updateErrorRateEstimate();
  renderFindings();
  renderCards();
  renderTabs();
  renderProgress();
  renderSelection();
  renderHistory();
  if (getElement("viewer").open) renderViewer();
}

function runRowAction(action, event) {
  if (!filteredRows[cursor]) return;
  if (!isCurrentCardVisible()) {
    focusCurrentCard();
    showMessage("Nothing was decided, since the current image was out of sight. Press the key again.");
  } else if (!selectedRows.size || action === "select" || action === "enlarge") {
    ROW_ACTIONS[action](filteredRows[cursor], event);
  } else if (action === "choose") {
    chooseSelectionLabel();
  } else {
    showMessage("Use the selection's buttons, or press Escape to deselect.");
  }
}

function handleKeydown(event) {
  // In a drop-down, letters search its options.
  const isForOtherControl = event.target.matches("input, select, option") || document.querySelector("dialog[open]:not(#viewer)");
  if (isForOtherControl || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (key === "escape" && !getElement("viewer").open) getElement("deselect").click();
  const togglesViewer = (key === " " || key === "enter") && !event.target.matches("a, button, summary");
  if (!(key in NAVIGATION_KEYS || key in ROW_ACTION_KEYS || key in COMMAND_KEYS || togglesViewer)) return;
  event.preventDefault();
  if (key in NAVIGATION_KEYS) moveToCard(NAVIGATION_KEYS[key]());
  else if (event.repeat) return;
  else if (key in COMMAND_KEYS) COMMAND_KEYS[key]();
  else if (togglesViewer && getElement("viewer").open) getElement("viewer").close();
  else runRowAction(togglesViewer ? "enlarge" : ROW_ACTION_KEYS[key], event);
}

async function syncWithOtherTabs() {
  if (!addStoredEntries(await readUnreadEntries())) return;
  replayLog();
  renderControls();
  renderPage();
}

async function initializePage() {
  await loadLog();
  setUpLists();
  setUpCards();
  setUpViewer();
  setUpClassView();
  setUpSelection();
  setUpBulkActions();
  setUpDecisionsFiles();
  getElement("chooser").onkeydown = handleChooserKeydown;
  getElement("undo").onclick = undoLastStep;
  getElement("start-over").onclick = startOver;
  for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
  if (matchMedia("(min-width: 1000px)").matches) getElement("overview").open = true;
  document.onkeydown = handleKeydown;
  window.onstorage = window.onfocus = syncWithOtherTabs;
  window.onpageshow = () => {
    renderControls();
    syncWithOtherTabs();
  };
  window.onbeforeunload = (event) => {
    if (hasUnstoredRecords || pendingWriteCount) event.preventDefault();
  };
  history.scrollRestoration = "manual";
  const initialList = ["suspects", "outliers", "leaks", "duplicates", "quality", "contradicted"]
    .find((list) => LISTS[list].getItems().length);
  updateView(readSessionValue(VIEW_SESSION_KEY) ?? { list: initialList ?? "sample" });
  if (cursor > 0 && findings.every(isSettled)) focusCurrentCard();
  document.body.ariaBusy = false;
}

initializePage();

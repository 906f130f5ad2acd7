// The review lists, their filters, and the cursor.
const DUPLICATE_SECTIONS = {
  className: "grouped",
  getKey: (row) => row.duplicateGroup,
  createHeader: (row) => createDuplicateHeader(row),
};

function isUndecided(row) {
  if (row.decision === null) return !row.isConfirmed;
  // A label from a bulk action is pending again if a later audit flags it.
  return Boolean(row.isLabelIssue && row.decision.bulk) && row.decidedLabel === getAuditedLabel(row) && isRelabeled(row);
}

function isUnresolvedLeak(row) {
  // A group is sorted by split.
  const earliestRow = row.duplicateGroup.find((member) => !isRemoved(member));
  return !isRemoved(row) && !row.keepRecord && SPLIT_ORDER.indexOf(earliestRow.split) < SPLIT_ORDER.indexOf(row.split);
}

function isUnresolvedDuplicate(row) {
  return !isRemoved(row) && !row.keepRecord && row.duplicateGroup.some((member) => member !== row && !isRemoved(member));
}

// `getItems` returns rows, or duplicate groups if `isGrouped`. `isPending` is whether a row still needs a decision.
// `arrangeRows` selects and orders the rows to display, and `sections` is the argument of `createSections`.
const LISTS = {
  suspects: {
    title: "Suspects",
    getItems: () => suspects,
    isPending: isUndecided,
    hint: "Labels that look wrong, worst first. The percentages are the audit's probabilities for each class.",
  },
  contradicted: {
    title: "Contradicted",
    getItems: () => contradictedRows,
    isPending: isUndecided,
    hint: "The model predicts another class for these too, with less evidence. Continue here while the suspects are often wrong.",
  },
  outliers: {
    title: "Outliers",
    getItems: () => outliers,
    isPending: isUndecided,
    hint: "Images that seem to be of none of the classes. Remove them, or keep those that do belong.",
  },
  leaks: {
    title: "Leaks",
    isGrouped: true,
    sections: DUPLICATE_SECTIONS,
    getItems: () => duplicateGroups.filter((group) => group.some((row) => row.isLeak)),
    isPending: isUnresolvedLeak,
    hint: "Validation and test images with a near-duplicate in an earlier split inflate accuracy. Remove the later one.",
  },
  duplicates: {
    title: "Duplicates",
    isGrouped: true,
    sections: DUPLICATE_SECTIONS,
    getItems: () => duplicateGroups,
    isPending: isUnresolvedDuplicate,
    hint: "Sets of near-duplicates. Here a removal applies to one file only. Files with identical bytes share a label.",
  },
  quality: {
    title: "Low quality",
    getItems: () => lowQualityRows,
    isPending: isUndecided,
    hint: "Blank, very dark and very blurred images. Remove them, or keep those that are usable.",
  },
  unlabelled: {
    title: "Unlabelled",
    getItems: () => unlabeledRows,
    isPending: isUndecided,
    hint: "Images with no label, and the most probable class of each.",
  },
  sample: {
    title: "Sample",
    getItems: () => reviewSample,
    isPending: (row) => !getManualImageRecord(row),
    hint: "Check at least 30 of these, in order, to measure the error rate and recalibrate the percentages. "
      + "Uncertain labels are drawn more often, which the estimate allows for.",
  },
  classes: {
    title: "Classes",
    getItems: () => getClassRows(),
    arrangeRows: (classRows) => arrangeClusters(classRows),
    sections: { className: "clusters", getKey: (row) => getClusterKey(row), createHeader: (row) => createClusterHeader(row) },
    isPending: isUndecided,
    hint: "Each class is shown as clusters of similar images.",
  },
  finding: {
    title: "Finding",
    getItems: () => findings[view.finding]?.rows ?? [],
    isPending: (row) => isPendingInFinding(row),
    hint: "The images of a finding about classes. Moving or removing them in one step skips those that you decide here.",
  },
  all: {
    title: "All",
    getItems: () => rows,
    isPending: isUndecided,
    hint: rows.length < pageData.imageCount
      ? `This page lists ${formatNumber(rows.length)} of the ${formatNumber(pageData.imageCount)} images; `
        + "issues.csv has them all."
      : "Every image, from the most suspect to the least.",
  },
};

// By the value of the `state` filter.
const STATE_PREDICATES = {
  "": () => true,
  open: (row) => getCurrentList().isPending(row),
  kept: isKept,
  relabelled: isRelabeled,
  removed: isRemoved,
  bulk: (row) => Boolean(row.decision?.bulk),
};
// A filter's name is also the id of its control.
const EMPTY_FILTERS = { state: "", given: "", suggested: "", split: "", search: "" };
const FILTER_NAMES = Object.keys(EMPTY_FILTERS);

// `label` and `cluster` are for the Classes list, `finding` is an index for the Finding list, and `spotCheck` is the
// probability threshold of the suggestions that a spot check lists.
const DEFAULT_VIEW = { list: "suspects", ...EMPTY_FILTERS, label: null, cluster: null, finding: null, spotCheck: null };

// The single source of what is displayed. `row` is the current row's index, or null past the end of the list.
let view = { ...DEFAULT_VIEW, row: null };
// The rows that match the filters, and those of them that are displayed, in order.
let matchingRows = [];
let filteredRows = [];
// The index of the current row in `filteredRows`, or `filteredRows.length` past the end.
let cursor = 0;
const getCurrentList = () => LISTS[view.list];

// Returns the rows of the current list that match the filters, with a whole duplicate group if any of its rows does.
function filterCurrentList(state = view.state) {
  const { getItems, isGrouped } = getCurrentList();
  const query = normalizeSearchText(view.search);
  const matchesFilters = (row) => STATE_PREDICATES[state](row)
    && (view.given === "" || getAuditedLabel(row) === view.given)
    && (view.suggested === "" || getSuggestedLabel(row) === view.suggested)
    && (view.split === "" || row.split === view.split)
    && (query === "" || normalizeSearchText(row.fileName).includes(query));
  return isGrouped ? getItems().filter((group) => group.some(matchesFilters)).flat() : getItems().filter(matchesFilters);
}

// Returns the index of the first pending row from `startIndex` on, or `filteredRows.length` if there is none.
function findNextPendingIndex(startIndex) {
  let index = startIndex;
  const { isPending } = view.spotCheck === null ? getCurrentList() : LISTS.sample;
  while (index < filteredRows.length && !isPending(filteredRows[index])) index += 1;
  return index;
}

// Applies `changes` to `view`. Without `changes.row`, the cursor moves to the first pending row.
function updateView(changes) {
  view = { ...view, row: undefined, ...changes };
  clearSelection();
  updateErrorRateEstimate();
  matchingRows = view.spotCheck === null ? filterCurrentList() : getSpotCheckRows(view.spotCheck);
  filteredRows = getCurrentList().arrangeRows?.(matchingRows) ?? matchingRows;
  let index = view.row === null ? filteredRows.length : filteredRows.indexOf(rows[view.row]);
  if (index < 0) index = findNextPendingIndex(0) % Math.max(1, filteredRows.length);
  renderControls();
  invalidateCards();
  setCursor(index);
}

// Keeps the focus on the control in use, but scrolls to the card that the keyboard shortcuts act on.
function updateViewFromControl(changes) {
  updateView(changes);
  // On a narrow screen the controls are not sticky, and would scroll out of the viewport.
  if (filteredRows.length && getComputedStyle(document.querySelector("nav")).position === "sticky") scrollToCurrentCard();
}

function setCursor(index) {
  cursor = Math.max(0, Math.min(index, filteredRows.length));
  view.row = filteredRows[cursor]?.index ?? null;
  writeSessionValue(VIEW_SESSION_KEY, view);
  renderPage();
}

function renderClassFilters() {
  const labels = [...new Set(labelsByAuditedClass)];
  for (const name of ["given", "suggested"]) {
    const [anyOption, ...options] = getElement(name).options;
    if (options.length === labels.length && options.every((option, index) => option.value === labels[index])) continue;
    getElement(name).replaceChildren(anyOption, ...labels.map((label) => new Option(getClassTitle(label), label)));
  }
}

function renderControls() {
  renderClassFilters();
  renderClassControls();
  for (const name of FILTER_NAMES) getElement(name).value = view[name];
  const activeCount = countMatches(FILTER_NAMES, (name) => view[name] !== "") + (view.spotCheck === null ? 0 : 1);
  getElement("clear-filters").hidden = !activeCount;
  getElement("show-filters").textContent = activeCount ? `Filters (${activeCount})` : "Filters";
  const imageCount = formatCount(getCurrentList().getItems().flat().length, "image");
  getElement("count").textContent = activeCount ? `${formatNumber(matchingRows.length)} of ${imageCount}` : imageCount;
  getElement("count").hidden = isClassIndexShown();
  getElement("hint").textContent = view.spotCheck === null ? getCurrentList().hint : SPOT_CHECK_HINT;
  getElement("open-bulk").hidden = !(view.list in BULK_ACTIONS);
  getElement("open-bulk").textContent = `${BULK_ACTIONS[view.list]?.title}…`;
}

function renderTabs() {
  for (const tab of getElement("tabs").children) {
    const { getItems, isPending, isGrouped } = LISTS[tab.dataset.list];
    tab.ariaPressed = tab.dataset.list === view.list;
    if (tab.dataset.list === "classes") {
      tab.lastChild.textContent = formatNumber(getClassLabels().length);
      continue;
    }
    const items = getItems();
    const pendingCount = countMatches(items, isGrouped ? (group) => group.some(isPending) : isPending);
    tab.lastChild.textContent = pendingCount || !items.length ? formatNumber(pendingCount) : "✓";
    tab.title = `${formatNumber(pendingCount)} of ${formatCount(items.length, isGrouped ? "set" : "image")} left`;
  }
}

function setUpLists() {
  for (const [list, { title, getItems }] of Object.entries(LISTS)) {
    if (list !== "suspects" && list !== "classes" && !getItems().length) continue;
    const tab = createElement("button", {}, `${title} `, createElement("span", {}));
    tab.dataset.list = list;
    tab.onclick = () => updateViewFromControl({ ...DEFAULT_VIEW, list });
    getElement("tabs").append(tab);
  }
  getElement("split").parentElement.hidden = !rows.some(isHeldOut);
  for (const name of FILTER_NAMES) {
    getElement(name).oninput = (event) => updateViewFromControl({ [name]: event.target.value });
  }
  getElement("search").onkeyup = (event) => {
    if (event.key === "Enter") focusCurrentCard();
  };
  getElement("clear-filters").onclick = () => updateViewFromControl({ ...EMPTY_FILTERS, spotCheck: null });
  getElement("show-filters").onclick = (event) => {
    event.target.ariaExpanded = getElement("filters").classList.toggle("open");
  };
  for (const link of document.querySelectorAll("[data-given]")) {
    link.onclick = () => {
      const [given, suggested] = ["given", "suggested"].map((name) => labelsByAuditedClass[link.dataset[name]] ?? "");
      updateView({ ...DEFAULT_VIEW, given, suggested });
      focusCurrentCard();
    };
  }
}

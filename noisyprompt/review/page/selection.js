// The selection of several images, and the actions on it. A change of the view clears it.
const selectedRows = new Set();
// The selection includes a whole list or cluster, whose images the reviewer may not have seen.
let isBulkSelection = false;
let selectionAnchor = null;

function clearSelection() {
  selectedRows.clear();
  isBulkSelection = false;
  selectionAnchor = null;
}

// With `isRange`, selects every displayed row from the last toggled one to `row`.
function toggleSelection(row, isRange) {
  const indices = [selectionAnchor, row].map((endRow) => filteredRows.indexOf(endRow)).sort((first, second) => first - second);
  if (isRange && indices[0] >= 0) {
    for (const rangeRow of filteredRows.slice(indices[0], indices[1] + 1)) selectedRows.add(rangeRow);
    isBulkSelection ||= indices[1] - indices[0] >= CARDS_PER_PAGE;
  } else if (!selectedRows.delete(row)) {
    selectedRows.add(row);
  }
  selectionAnchor = row;
  if (!selectedRows.size) clearSelection();
  renderPage();
}

function selectAllRows(rowsToSelect) {
  for (const row of rowsToSelect) selectedRows.add(row);
  isBulkSelection = true;
  renderPage();
}

// A bulk decision would have no effect on an image with a manual one, or a confirmed label.
const isOpenToBulk = (row) => !hasManualDecision(row) && !row.isConfirmed;
const getDecidableRows = () => [...selectedRows].filter((row) => !isBulkSelection || isOpenToBulk(row));

// `createRecord` returns the decision on one row.
function decideSelection(title, createRecord, { predicate = () => true, operations = [] } = {}) {
  const decidedRows = getDecidableRows().filter(predicate);
  const records = decidedRows.map(createRecord);
  const message = `${title}: ${formatCount(records.length, "image")}.`;
  commitAndRefresh([...operations, ...(isBulkSelection ? createBulkRecords(title, records) : records)], message);
}

function chooseSelectionLabel() {
  openClassChooser({
    title: `Choose a class for ${formatCount(getDecidableRows().length, "image")}`,
    onChoose: (label) => decideSelection(`Label as ${getClassTitle(label)}`, (row) => createLabelRecord(row, label), {
      operations: createMissingClassOperations(label),
    }),
  });
}

function renderSelection() {
  getElement("selection").hidden = !selectedRows.size;
  if (!selectedRows.size) return;
  const decidableRows = getDecidableRows();
  const skippedCount = selectedRows.size - decidableRows.length;
  const heldOutCount = countMatches(decidableRows, isHeldOut);
  getElement("selection-count").textContent = `${formatNumber(selectedRows.size)} selected`;
  getElement("selection-note").textContent = [
    heldOutCount && `${formatNumber(heldOutCount)} in validation or test.`,
    isBulkSelection && "In bulk, so no label counts as confirmed.",
    skippedCount && `Skips ${formatNumber(skippedCount)} already decided.`,
  ].filter(Boolean).join(" ");
  getElement("select-all").textContent = `Select all ${formatNumber(matchingRows.length)}`;
  getElement("select-all").hidden = selectedRows.size === matchingRows.length;
  getElement("selection-keep").hidden = isBulkSelection;
  getElement("selection-accept").hidden = !decidableRows.some(hasSuggestion);
}

function setUpSelection() {
  getElement("select-all").onclick = () => selectAllRows(matchingRows);
  getElement("selection-choose").onclick = chooseSelectionLabel;
  getElement("selection-keep").onclick = () => decideSelection(
    "Keep", (row) => createLabelRecord(row, getKeepLabel(row)), { predicate: (row) => getKeepLabel(row) !== null },
  );
  getElement("selection-accept").onclick = () => decideSelection(
    "Take the suggestions", (row) => createLabelRecord(row, getSuggestedLabel(row)), { predicate: hasSuggestion },
  );
  getElement("selection-remove").onclick = () => (
    decideSelection("Remove", getCurrentList().isGrouped ? createFileRemovalRecord : createRemovalRecord)
  );
  getElement("deselect").onclick = () => {
    clearSelection();
    renderPage();
  };
}

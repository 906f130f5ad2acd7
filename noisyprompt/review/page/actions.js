// The actions on the current image.

// Commits `records`, and moves the cursor to `nextIndex`, by default the next pending row.
function applyDecision(records, message, nextIndex) {
  commitRecords(records);
  showMessage(message);
  if (records.some(isOperation)) renderControls();
  setCursor(nextIndex ?? findNextPendingIndex(cursor + 1));
  focusCurrentCard();
}

function describeAffectedFiles(row) {
  const otherCount = getIdenticalRows(row).length - 1;
  return otherCount ? `${row.fileName} and ${formatCount(otherCount, "identical file")}` : row.fileName;
}

// Also restores the file if a file-level decision removed it, except in the review sample, which only judges labels.
function setLabel(row, label, operations = []) {
  const fileRemovals = getApplicableRecords(row)
    .filter((record) => record.copy && record.action === "remove" && view.list !== "sample");
  const verb = label === getGivenLabel(row) ? "Kept" : "Relabelled as";
  const message = `${verb} ${getClassTitle(label)}: ${describeAffectedFiles(row)}.`;
  applyDecision([...operations, createLabelRecord(row, label), ...fileRemovals.map(createUndoRecord)], message);
}

function chooseLabel(row) {
  openClassChooser({ row, onChoose: (label) => setLabel(row, label, createMissingClassOperations(label)) });
}

function removeImage(row) {
  if (getCurrentList().isGrouped) applyDecision([createFileRemovalRecord(row)], `Removed this copy: ${row.fileName}.`);
  else applyDecision([createRemovalRecord(row)], `Removed ${describeAffectedFiles(row)}.`);
}

// Keeps `keptRows`, which are in the duplicate group of the current row, and removes the files of `removedRows`.
function settleDuplicateGroup(keptRows, removedRows, message) {
  const imageRemovals = selectDistinctImages(keptRows).flatMap(getApplicableRecords)
    .filter((record) => record.action === "remove" && !record.copy);
  const records = [
    ...imageRemovals.map(createUndoRecord),
    ...keptRows.map(createFileKeepRecord),
    ...removedRows.map(createFileRemovalRecord),
  ];
  const nextGroupIndex = filteredRows.indexOf(keptRows[0].duplicateGroup.at(-1)) + 1;
  applyDecision(records, message, findNextPendingIndex(nextGroupIndex));
}

function keepOnlyFile(row) {
  // Identical files are included even if already removed, since undoing an image-level removal would restore them.
  const otherRows = new Set([...getRemainingRows(row.duplicateGroup), ...getIdenticalRows(row)]);
  otherRows.delete(row);
  settleDuplicateGroup([row], [...otherRows], `Kept only ${row.fileName}.`);
}

function keepAllFiles({ duplicateGroup, groupNumber }) {
  settleDuplicateGroup(duplicateGroup, [], `Kept all ${formatNumber(duplicateGroup.length)} files of set ${groupNumber}.`);
}

function clearDecision(row) {
  const record = row.decision ?? row.keepRecord;
  if (record) applyDecision([createUndoRecord(record)], `Cleared the decision on ${row.fileName}.`, cursor);
}

// By a button's `data-action`. Each takes the current row, and does nothing if it does not apply to that row.
const ROW_ACTIONS = {
  keep: (row) => getKeepLabel(row) !== null && setLabel(row, getKeepLabel(row)),
  accept: (row) => hasSuggestion(row) && setLabel(row, getSuggestedLabel(row)),
  choose: chooseLabel,
  remove: removeImage,
  keepOnly: (row) => getCurrentList().isGrouped && keepOnlyFile(row),
  keepAll: (row) => getCurrentList().isGrouped && keepAllFiles(row),
  clear: clearDecision,
  enlarge: () => openViewer(),
  select: (row, event) => toggleSelection(row, event.shiftKey),
};

// The undo stack of this tab, and the overview's list of the larger changes, which any tab can undo.
const MAX_UNDO_STEPS = 200;
// A step has the `key` of a log entry, and the `view` to restore.
const undoStack = readSessionValue(UNDO_SESSION_KEY) ?? [];

function appendUndoableEntry(fields) {
  undoStack.push({ view: { ...view }, key: appendLogEntry(fields) });
  if (undoStack.length > MAX_UNDO_STEPS) undoStack.shift();
  writeSessionValue(UNDO_SESSION_KEY, undoStack);
}

// Applies and stores `records` as one undo step.
function commitRecords(records) {
  if (!records.length) return;
  const time = getNextRecordTime();
  const stampedRecords = records.map((record) => ({ ...record, time }));
  const replaced = stampedRecords.map((record) => {
    const currentRecord = getCurrentRecord(record);
    return isActiveRecord(currentRecord) ? currentRecord : null;
  });
  appendUndoableEntry({ records: stampedRecords, replaced });
}

// Commits `records` that may change any number of rows or classes.
function commitAndRefresh(records, message, viewChanges = { row: view.row }) {
  commitRecords(records);
  showMessage(message);
  updateView(viewChanges);
}

function haveSameEffect(first, second) {
  if (first?.action !== second.action) return false;
  if (first.action === "label") return first.label === second.label || resolveLabel(first) === resolveLabel(second);
  return first.label === second.label && JSON.stringify(first.names) === JSON.stringify(second.names);
}

function undoLogEntry(entry) {
  if (!entry.replaced) {
    appendLogEntry({ cancels: [entry.key] });
    return;
  }
  const time = getNextRecordTime();
  const records = entry.records.flatMap((record, index) => {
    // A later decision from another tab or a loaded file is not reverted.
    if (!haveSameEffect(getCurrentRecord(record), record)) return [];
    return [restampRecord(entry.replaced[index] ?? createUndoRecord(getCurrentRecord(record)), time)];
  });
  appendLogEntry({ records });
}

function undoLastStep() {
  const activeKeys = new Set(getActiveEntries().map((entry) => entry.key));
  let step = undoStack.pop();
  // The history, or another tab, may have undone a step already.
  while (step && !activeKeys.has(step.key)) step = undoStack.pop();
  writeSessionValue(UNDO_SESSION_KEY, undoStack);
  if (step) undoLogEntry(logEntries.get(step.key));
  showMessage(step ? "Undone." : "There is nothing to undo.");
  updateView(step?.view ?? { row: view.row });
  focusCurrentCard();
}

function startOver() {
  const exception = pageData.records.length ? " Those that the audit was run with stay." : "";
  if (!confirm(`Clear this browser's decisions on this dataset?${exception} Saved files are not changed.`)) return;
  const cancels = getActiveEntries().filter((entry) => entry.records.length).map((entry) => entry.key);
  appendUndoableEntry({ title: "Start over", cancels });
  showMessage("Cleared this browser's decisions.");
  updateView({});
}

// Returns the changes in effect, each with a `title`, a `time`, and a function that undoes it.
function getHistoryItems() {
  const bulkItems = [...decisionsByBulkAction].filter(([, records]) => records.size).map(([name, records]) => ({
    title: `${name.replace(/, [^,]*$/, "")}: ${formatCount(records.size, "image")}`,
    time: records.values().next().value.time,
    undo: () => commitRecords(createBulkUndoRecords(name)),
  }));
  const operationItems = activeOperations.map(({ operation }) => ({
    title: describeOperation(operation) + (skippedOperations.has(operation) ? " (has no effect on this data)" : ""),
    time: operation.time,
    undo: () => commitRecords([createUndoRecord(operation)]),
  }));
  const entryItems = getActiveEntries().filter((entry) => entry.title).map((entry) => ({
    title: entry.title,
    time: entry.time,
    undo: () => appendUndoableEntry({ cancels: [entry.key] }),
  }));
  return [...bulkItems, ...operationItems, ...entryItems].sort((first, second) => second.time - first.time);
}

function createHistoryItem({ title, time, undo }) {
  const button = createButton("Undo", (event) => {
    // The second click of a double click would undo the next item.
    if (event.detail > 1) return;
    undo();
    showMessage(`Undone. ${title}.`);
    updateView({ row: view.row });
  }, { ariaLabel: `Undo: ${title}` });
  return createElement("li", {}, createElement("span", {}, title, createElement("small", {}, formatTime(time))), button);
}

function renderHistory() {
  const items = getHistoryItems().map(createHistoryItem);
  getElement("history").hidden = !items.length;
  getElement("history").lastElementChild.replaceChildren(...items);
  getElement("undo").disabled = !undoStack.length;
}

// Saves the decisions file, and merges such files.
const MAX_FILE_BYTES = 500e6;
const MAX_LISTED_CONFLICTS = 200;
// In seconds since the Unix epoch.
let lastSaveTime = 0;

// Returns the local time for a file's name. A browser would rename a second download of one name without telling the page.
function createSaveTimestamp() {
  lastSaveTime = Math.max(Math.floor(Date.now() / 1000), lastSaveTime + 1, readSessionValue(SAVE_TIME_SESSION_KEY) + 1);
  writeSessionValue(SAVE_TIME_SESSION_KEY, lastSaveTime);
  const localTime = new Date(1000 * (lastSaveTime - 60 * new Date().getTimezoneOffset())).toISOString();
  return localTime.slice(0, 19).replaceAll(/[-:]/g, "").replace("T", "-");
}

function describeUnmatchedDecisions(records) {
  const names = records.filter((record) => !isOperation(record) && isActiveRecord(record) && !rowsByDigest.has(record.image))
    .map((record) => record.file ?? record.image);
  if (!names.length) return "";
  return ` No image on this page matches ${formatCount(names.length, "decision")}: ${formatTruncatedList(names)}.`;
}

function saveDecisions() {
  const formatRecords = (records) => `[\n${records.map((record) => JSON.stringify(record)).join(",\n")}\n]`;
  const decisions = getAllDecisions();
  const members = [
    `"format_version": ${pageData.formatVersion}`,
    pageData.dataset && `"dataset": ${JSON.stringify(pageData.dataset)}`,
    `"class_operations": ${formatRecords([...operationsById.values()])}`,
    `"decisions": ${formatRecords(decisions)}`,
  ];
  const blob = new Blob([`{${members.filter(Boolean).join(",\n")}}\n`], { type: "application/json" });
  const timestamp = createSaveTimestamp();
  createElement("a", { href: URL.createObjectURL(blob), download: `decisions-${timestamp}.json` }).click();
  hasUnstoredRecords = false;
  for (const element of document.querySelectorAll(".saved-time")) element.textContent = timestamp;
  getElement("saved-changes").textContent = describeChanges() + describeUnmatchedDecisions(decisions);
  getElement("saved").showModal();
}

const isClassName = (name) => typeof name === "string" && name.trim() !== "" && name.isWellFormed() && !/[\0\r\n]/.test(name);
const isJsonObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

// Each returns the record in the JSON value `entry` without unknown keys, or null if it is invalid.
function parseDecision(entry) {
  const { image, action, time, label, copy, bulk, file, undoes } = entry ?? {};
  const isValid = typeof image === "string" && Number.isSafeInteger(time)
    && [label, copy, bulk, file].every((value) => ["string", "undefined"].includes(typeof value))
    && (action === "label" ? isClassName(label) && !copy : ["remove", "undo", ...(copy ? ["keep"] : [])].includes(action));
  return isValid ? { image, action, time, label, copy, bulk, file, undoes } : null;
}

function parseOperation(entry) {
  const { id, action, time, label, names, examples = {}, undoes } = entry ?? {};
  if (typeof id !== "string" || !Number.isSafeInteger(time)) return null;
  if (action === "undo") return { id, action, time, undoes };
  if (action === "create") return isClassName(label) ? { id, action, time, label } : null;
  const isValid = action === "rename" && isJsonObject(names) && isJsonObject(examples)
    && Object.values(names).every(isClassName) && Object.values(examples).every(Array.isArray);
  return isValid ? { id, action, time, names, examples } : null;
}

function parseRecords(entries, parseEntry, noun) {
  const records = entries.map(parseEntry);
  if (records.includes(null)) throw new Error(`Its ${noun} ${records.indexOf(null) + 1} is invalid. Repair or delete that line.`);
  return records;
}

// Returns the newest record of `file` for each key, or throws an Error with a message for the reviewer.
async function readDecisionsFile(file) {
  const content = file.size > MAX_FILE_BYTES ? null : await file.text().then(JSON.parse).catch(() => null);
  const { decisions, class_operations: operations = [], format_version: version, dataset } = content ?? {};
  if (![decisions, operations].every(Array.isArray)) {
    throw new Error("It is not a decisions file. Load one that this page has saved.");
  }
  if (!Number.isInteger(version) || version < 1 || version > pageData.formatVersion) {
    throw new Error("It is from another version of noisyprompt. Upgrade, and audit again.");
  }
  if (dataset && dataset.name === pageData.dataset?.name && dataset.label_column !== pageData.dataset.label_column) {
    throw new Error(`It is a review of the column "${dataset.label_column}", not "${pageData.dataset.label_column}".`);
  }
  const records = parseRecords(operations, parseOperation, "class operation")
    .concat(parseRecords(decisions, parseDecision, "decision"));
  const digests = records.flatMap((record) => record.image ?? Object.values(record.examples ?? {}).flat());
  if (digests.length && !digests.some((digest) => rowsByDigest.has(digest))) {
    throw new Error("None of its images is on this page. Is it for another dataset?");
  }
  const recordsByKey = Map.groupBy(records, (record) => JSON.stringify([record.id, record.image, getDecisionKey(record)]));
  return [...recordsByKey.values()]
    .map((group) => group.reduce((newest, record) => (record.time > newest.time ? record : newest)));
}

// Returns the manual decision with another key than the loaded `record` that a removal in `record` would override.
function findOverriddenDecision(record) {
  if (record.action !== "remove" || isOperation(record)) return undefined;
  return rowsByDigest.get(record.image)?.filter((row) => !record.copy || [row.split, row.fileScope].includes(record.copy))
    .map((row) => (record.copy ? row.decision : row.keepRecord))
    .find((decision) => decision && !decision.bulk && decision.action !== "remove" && (record.copy || !record.bulk));
}

// Divides the loaded `records` into `additions`, `repeats` of the page's records, and `conflicts` with them.
function compareRecords(records) {
  const comparison = { additions: [], repeats: [], conflicts: [] };
  for (const record of records) {
    const currentRecord = getCurrentRecord(record);
    // An undo does not contradict a decision that its author never saw.
    const isUnrelatedUndo = (undo, other) => undo.action === "undo" && undo.undoes !== undefined && undo.undoes !== other.time;
    if (haveSameEffect(currentRecord, record)) {
      // The older one is stored too, so that it remains if the source of the page's record is undone.
      if (record.time <= currentRecord.time) comparison.repeats.push(record);
    } else if (!currentRecord || isUnrelatedUndo(currentRecord, record)) {
      const overridden = findOverriddenDecision(record);
      if (overridden) comparison.conflicts.push({ own: overridden, loaded: record });
      else comparison.additions.push(record);
    } else if (!isUnrelatedUndo(record, currentRecord)) {
      comparison.conflicts.push({ own: currentRecord, loaded: record });
    }
  }
  return comparison;
}

function describeRecord(record) {
  if (record.action === "undo") return "Undone";
  if (isOperation(record)) return describeOperation(record);
  const text = { keep: "Keep this copy", remove: record.copy ? "Remove this copy" : "Remove" }[record.action];
  return (text ?? getClassTitle(renameLabel(record))) + (record.bulk ? " (in bulk)" : "");
}

function createConflictItem(conflict, index) {
  const [row] = rowsByDigest.get(conflict.loaded.image) ?? [];
  const name = conflict.loaded.file ?? conflict.own.file ?? row?.fileName ?? "A change of classes";
  const options = [["own", "Yours"], ["loaded", "File"]].map(([side, title]) => {
    const input = createElement("input", { type: "radio", name: `conflict-${index}`, checked: side === conflict.side });
    input.onchange = () => { conflict.side = side; };
    const source = createElement("small", {}, `${title}, ${formatTime(conflict[side].time)}`);
    return createElement("label", {}, input, createElement("span", {}, describeRecord(conflict[side]), source));
  });
  const icon = row && hasThumbnail(row) ? createThumbnail(row) : createElement("i", {});
  return createElement("li", {}, icon, createElement("b", {}, name), ...options);
}

// Lets the reviewer set the `side` of each of `conflicts` to "own" or "loaded", and returns false if they cancel.
function resolveConflicts(fileName, conflicts) {
  const dialog = getElement("conflicts");
  function selectSide(side) {
    for (const conflict of conflicts) conflict.side = side;
    getElement("conflict-list").replaceChildren(...conflicts.slice(0, MAX_LISTED_CONFLICTS).map(createConflictItem));
    const omittedCount = conflicts.length - MAX_LISTED_CONFLICTS;
    getElement("more-conflicts").textContent = omittedCount > 0
      ? `The other ${formatNumber(omittedCount)} follow the last “All” button: ${side === "own" ? "yours" : "the file's"}.`
      : "";
  }
  getElement("conflicts-title").textContent = `${fileName} contradicts ${formatNumber(conflicts.length)} of your decisions`;
  getElement("select-own").onclick = () => selectSide("own");
  getElement("select-loaded").onclick = () => selectSide("loaded");
  getElement("conflicts-apply").onclick = () => dialog.close("load");
  selectSide("own");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === "load"); });
}

// Merges `file` as one undo step, and returns a message.
async function loadDecisionsFile(file) {
  const records = await readDecisionsFile(file);
  const { additions, repeats, conflicts } = compareRecords(records);
  if (conflicts.length && !await resolveConflicts(file.name, conflicts)) throw new Error("You cancelled.");
  const replacements = conflicts.filter(({ side }) => side === "loaded").map(({ loaded }) => loaded);
  const time = getNextRecordTime();
  const newRecords = [...additions, ...replacements]
    .map((record) => (record.time > (getCurrentRecord(record)?.time ?? -1) ? record : restampRecord(record, time)));
  if (newRecords.length) appendUndoableEntry({ title: `Load ${file.name}`, records: [...repeats, ...newRecords] });
  const conflictCounts = `, ${formatNumber(replacements.length)} of `
    + `${formatCount(conflicts.length, "conflict")} decided for the file`;
  return `Loaded ${file.name}: ${formatCount(countMatches(additions, isActiveRecord), "new decision")}`
    + `${conflicts.length ? conflictCounts : ""}.${describeUnmatchedDecisions(records)}`;
}

async function loadDecisionsFiles(files) {
  const messages = [];
  for (const file of files) {
    messages.push(await loadDecisionsFile(file).catch((error) => `${file.name} was not loaded. ${error.message}`));
  }
  showMessage(messages.join(" "));
  updateView({});
}

function setUpDecisionsFiles() {
  getElement("save").onclick = saveDecisions;
  getElement("load").onclick = () => getElement("file").click();
  getElement("file").onchange = (event) => {
    loadDecisionsFiles([...event.target.files]);
    // Otherwise choosing the same file again would fire no change event.
    event.target.value = "";
  };
}

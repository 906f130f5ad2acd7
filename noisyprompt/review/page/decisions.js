// Records and their precedence, which mirrors readers/review_rules.py. A record is a class operation, or a decision with
// the keys of the decisions file: `image` (a digest), `action`, `time`, `label`, `copy` (the scope of a decision on one
// file), `bulk` (the name of a bulk action) and `file`. An undo is a record too, and `undoes` is its target's time.

// Maps an image's digest, and then `getDecisionKey`, to the newest decision.
const decisionsByDigest = new Map();
const operationsById = new Map();
// Maps the name of a bulk action to the set of its decisions that have not been replaced.
const decisionsByBulkAction = new Map();
let latestRecordTime = 0;

const isOperation = (record) => record.image === undefined;
const isActiveRecord = (record) => record !== undefined && record.action !== "undo";
const getDecisionKey = ({ copy, bulk }) => `${copy ?? ""}|${bulk ? "bulk" : "manual"}`;
const getAllDecisions = () => [...decisionsByDigest.values()].flatMap((decisions) => [...decisions.values()]);
const hasLabelRecord = (image) => [false, true].some((bulk) => getCurrentRecord({ image, bulk })?.action === "label");

// Returns the record that `record` would replace, if any.
function getCurrentRecord(record) {
  if (isOperation(record)) return operationsById.get(record.id);
  return decisionsByDigest.get(record.image)?.get(getDecisionKey(record));
}

const createUndoRecord = ({ id, image, copy, bulk, time }) => ({ id, image, copy, bulk, action: "undo", undoes: time });
const createBulkUndoRecords = (name) => [...(decisionsByBulkAction.get(name) ?? [])].map(createUndoRecord);
const createRemovalRecord = (row) => ({ image: row.imageDigest, action: "remove", file: row.fileName });
const createLabelRecord = (row, label) => ({ image: row.imageDigest, action: "label", label, file: row.fileName });
// The split's name is the scope where it is unambiguous, since it survives a rename.
const getFileScope = (row) => (row.isSoleDuplicateInSplit ? row.split : row.fileScope);
const createFileRemovalRecord = (row) => ({ ...createRemovalRecord(row), copy: getFileScope(row) });
const createFileKeepRecord = (row) => ({ ...createFileRemovalRecord(row), action: "keep" });

function createBulkRecords(title, records) {
  const name = `${title}, ${new Date().toISOString()}`;
  return records.map((record) => ({ ...record, bulk: name }));
}

// Returns the decisions that apply to `row` by precedence: file-level before image-level, then manual before bulk.
function getApplicableRecords(row) {
  const decisions = decisionsByDigest.get(row.imageDigest);
  if (!decisions) return [];
  const { fileScope, split } = row;
  return [`${fileScope}|manual`, `${split}|manual`, `${fileScope}|bulk`, `${split}|bulk`, "|manual", "|bulk"]
    .map((key) => decisions.get(key))
    .filter(isActiveRecord);
}

function updateRowDecision(row) {
  const records = getApplicableRecords(row);
  row.keepRecord = records[0]?.action === "keep" ? records[0] : null;
  row.decision = (row.keepRecord ? records.find((record) => !record.copy) : records[0]) ?? null;
  row.decidedLabel = row.decision?.action === "label" ? resolveLabel(row.decision) : null;
}

// Replaces the current record with `record` if that is newer.
function putRecord(record) {
  const replacedRecord = getCurrentRecord(record);
  if (record.time <= (replacedRecord?.time ?? -1)) return;
  latestRecordTime = Math.max(latestRecordTime, record.time);
  if (isOperation(record)) {
    operationsById.set(record.id, record);
    return;
  }
  decisionsByBulkAction.get(replacedRecord?.bulk)?.delete(replacedRecord);
  if (record.bulk && isActiveRecord(record)) {
    if (!decisionsByBulkAction.has(record.bulk)) decisionsByBulkAction.set(record.bulk, new Set());
    decisionsByBulkAction.get(record.bulk).add(record);
  }
  if (!decisionsByDigest.has(record.image)) decisionsByDigest.set(record.image, new Map());
  decisionsByDigest.get(record.image).set(getDecisionKey(record), record);
}

function updateAllRows() {
  updateClasses();
  rows.forEach(updateRowDecision);
}

function mergeRecords(records) {
  records.forEach(putRecord);
  const digests = new Set(records.map((record) => record.image));
  if (records.some(isOperation) || !digests.isDisjointFrom(exampleDigests)) updateAllRows();
  else for (const digest of digests) rowsByDigest.get(digest)?.forEach(updateRowDecision);
}

function replaceAllRecords(records) {
  for (const map of [decisionsByDigest, operationsById, decisionsByBulkAction]) map.clear();
  records.forEach(putRecord);
  updateAllRows();
}

// Exceeds every known time, even that of a machine whose clock is ahead.
const getNextRecordTime = () => Math.max(Date.now(), latestRecordTime + 1);

// Returns `record` at the later `time`. Its label is a name at the old time, and must denote the same class at the new.
function restampRecord(record, time) {
  const restamped = { ...record, time };
  const isRenamed = record.action === "label" && renameLabel(record) !== renameLabel(restamped);
  return isRenamed ? { ...restamped, label: renameLabel(record) } : restamped;
}

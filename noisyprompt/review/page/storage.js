// The log of changes, from which the records are replayed. It is append-only, so that no tab overwrites another's, and
// in IndexedDB, since localStorage is too small for bulk actions. A write to localStorage only notifies the other tabs.
//
// An entry has a unique `key`, a `time`, `records`, and the page's `taskKey` and `contentKey`. An edit has `replaced`,
// the records that restore the state before it. `cancels` lists the keys of earlier entries to leave out of the replay,
// which adds nothing to a saved file. An entry with a `title` is shown in the history.
// The entries of 0.3.0 have only `datasetKey`, `classesKey` and `records`. All of this is a stored format.
const NOTIFICATION_KEY = "noisyprompt-decided";
// This dataset's entries by key, in the order of the log.
const logEntries = new Map();
let database = null;
let lastReadEntryId = 0;
let pendingWriteCount = 0;
let hasUnstoredRecords = false;

const waitForRequest = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

function getActiveEntries() {
  const canceledKeys = new Set();
  return [...logEntries.values()].reverse().filter((entry) => {
    if (canceledKeys.has(entry.key)) return false;
    entry.cancels?.forEach((key) => canceledKeys.add(key));
    return true;
  }).reverse();
}

function replayLog() {
  replaceAllRecords([...pageData.records, ...getActiveEntries().flatMap((entry) => entry.records)]);
}

// Returns the stored `entry` in the current format if it belongs to this dataset, and otherwise null.
function convertStoredEntry(entry) {
  if (entry.taskKey !== undefined) return entry.taskKey === pageData.taskKey ? entry : null;
  // 0.3.0 also matched a moved dataset by its classes, and hid the labels of other classes.
  const isSamePath = entry.datasetKey === pageData.datasetKey;
  if (!isSamePath && entry.classesKey !== pageData.classesKey) return null;
  const records = entry.records.filter((record) => (
    (record.action !== "label" || classTitles.has(record.label)) && (isSamePath || rowsByDigest.has(record.image))
  ));
  return { key: `0.3.0-${entry.id}`, records };
}

async function readUnreadEntries() {
  if (!database) return [];
  const log = database.transaction("log").objectStore("log");
  const entries = await waitForRequest(log.getAll(IDBKeyRange.lowerBound(lastReadEntryId, true)));
  lastReadEntryId = Math.max(lastReadEntryId, entries.at(-1)?.id ?? 0);
  return entries;
}

// Adds those of `storedEntries` that are new to `logEntries`, and returns whether there was one.
function addStoredEntries(storedEntries) {
  const newEntries = storedEntries.map(convertStoredEntry).filter((entry) => entry && !logEntries.has(entry.key));
  for (const entry of newEntries) logEntries.set(entry.key, entry);
  return newEntries.length > 0;
}

async function loadLog() {
  try {
    const request = indexedDB.open("noisyprompt-review", 1);
    request.onupgradeneeded = () => request.result.createObjectStore("log", { keyPath: "id", autoIncrement: true });
    database = await waitForRequest(request);
  } catch {
    getElement("no-storage").hidden = false;
  }
  const storedEntries = await readUnreadEntries();
  addStoredEntries(storedEntries);
  // The same images and labels under a new path are a moved dataset. It gets a copy of the log, and shares nothing later.
  const movedEntry = storedEntries.findLast((entry) => entry.contentKey === pageData.contentKey);
  if (movedEntry && !storedEntries.some((entry) => entry.taskKey === pageData.taskKey)) {
    storeEntries(storedEntries.filter((entry) => entry.taskKey === movedEntry.taskKey));
  }
  replayLog();
}

function reportStorageFailure() {
  hasUnstoredRecords = true;
  getElement("no-storage").hidden = false;
}

function storeEntries(entries) {
  const ownEntries = entries.map((entry) => ({ ...entry, taskKey: pageData.taskKey, contentKey: pageData.contentKey }));
  for (const entry of ownEntries) {
    delete entry.id;
    logEntries.set(entry.key, entry);
  }
  try {
    const transaction = database.transaction("log", "readwrite");
    for (const entry of ownEntries) transaction.objectStore("log").add(entry);
    pendingWriteCount += 1;
    transaction.onabort = () => {
      pendingWriteCount -= 1;
      reportStorageFailure();
    };
    transaction.oncomplete = () => {
      pendingWriteCount -= 1;
      localStorage.setItem(NOTIFICATION_KEY, Math.random());
    };
    transaction.commit();
  } catch {
    reportStorageFailure();
  }
}

// Stores and applies an entry with `fields`, and returns its key.
function appendLogEntry(fields) {
  const entry = { key: createUniqueKey(), time: Date.now(), records: [], ...fields };
  storeEntries([entry]);
  if (entry.cancels) replayLog();
  else mergeRecords(entry.records);
  return entry.key;
}

// The state of one tab, which survives a reload.
const VIEW_SESSION_KEY = `noisyprompt-${pageData.auditKey}-view`;
const UNDO_SESSION_KEY = `noisyprompt-${pageData.auditKey}-undo-steps`;
const SAVE_TIME_SESSION_KEY = "noisyprompt-save-time";

function readSessionValue(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

function writeSessionValue(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // No decision is lost: a reload only starts at the first pending image.
  }
}

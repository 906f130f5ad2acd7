// The classes' names after the class operations, which mirrors review/class_operations.py.
// An operation has the keys of the decisions file: `id`, `action`, `time`, and `label` or `names` and `examples`.
const MAX_OPERATION_EXAMPLES = 10;
const classTitles = new Map(pageData.classLabels.map((label, classIndex) => [label, pageData.classTitles[classIndex]]));

// In the order in which they apply. Each has `operation`, `newNames` (a Map) and `values` (the set of those names).
let activeOperations = [];
// The digests whose decisions can change the effect of `activeOperations`.
let exampleDigests = new Set();
// The operations of which no entry applies to this data.
let skippedOperations = new Set();
// By an index into `pageData.classLabels`: the current name of that class of the user's files, and of the audit.
let labelsBySourceClass = [];
let labelsByAuditedClass = [];
let classMatcher = null;

const getClassTitle = (label) => classTitles.get(label) ?? label;

// As `normalize_name` in data/classes.py. Upper and then lower case is the closest to Python's `casefold`.
function normalizeClassName(name) {
  const text = name.normalize("NFKC").replaceAll("_", " ").replaceAll(/[\u200b\ufeff]/g, "").toUpperCase().toLowerCase();
  return text.trim().replaceAll(/\s+/g, " ").replace(/\.$/, "").replace(/^(-?\d+)\.0+$/, "$1") || name;
}

// Finds a class among `names` in any spelling.
function createClassMatcher(names) {
  const exactNames = new Set(names);
  const namesByNormalized = new Map([...exactNames].map((name) => [normalizeClassName(name), name]));
  const findClass = (name) => (exactNames.has(name) ? name : namesByNormalized.get(normalizeClassName(name)));
  const findOrAddClass = (name) => {
    if (findClass(name) === undefined) {
      namesByNormalized.set(normalizeClassName(name), name.normalize("NFC").trim().replaceAll(/\s+/g, " "));
    }
    return findClass(name);
  };
  return { findClass, findOrAddClass };
}

// Returns the name that the `label` of `record` has after the operations.
function renameLabel({ label, time, bulk }) {
  let startIndex = countMatches(activeOperations, ({ operation }) => operation.time <= time);
  const mentionIndex = activeOperations.findLastIndex(({ operation, newNames, values }, index) => (
    index < startIndex && (operation.label === label || values.has(label) || newNames.has(label))
  ));
  const mention = activeOperations[mentionIndex];
  // The reviewer did not have the operation that retired this name, which a colleague made.
  if (mention?.newNames.has(label) && !mention.values.has(label)) startIndex = mentionIndex;
  // A manual label says what the image shows, which a permutation of the classes' names does not change.
  return activeOperations.slice(startIndex).reduce((name, { newNames, values }) => (
    bulk || !values.has(name) ? newNames.get(name) ?? name : name
  ), label);
}

const resolveLabel = (record) => classMatcher.findOrAddClass(renameLabel(record));
const isUsableExample = (digest) => rowsByDigest.has(digest) && !hasLabelRecord(digest);

// Returns the names of the source classes if the operations resume at `startIndex`, and the skipped operations.
function replayRenames(startIndex) {
  const sourceClasses = new Set(pageData.sourceClasses);
  let labels = pageData.classLabels.map((label, classIndex) => (sourceClasses.has(classIndex) ? label : null));
  const skipped = new Set();
  activeOperations.forEach(({ operation, newNames }, index) => {
    const { findClass } = createClassMatcher(labels.filter(Boolean));
    const requestedNames = new Map([...newNames].map(([oldName, newName]) => [findClass(oldName), newName]));
    requestedNames.delete(undefined);
    if (index < startIndex || !requestedNames.size) {
      if (Object.values(operation.examples ?? {}).flat().length) skipped.add(operation);
      return;
    }
    // A renamed class is no match for a new name, so that a class can get another spelling of its own name.
    const { findOrAddClass } = createClassMatcher(labels.filter((label) => label && !requestedNames.has(label)));
    const resolvedNames = new Map([...requestedNames].map(([label, newName]) => [label, findOrAddClass(newName)]));
    labels = labels.map((label) => resolvedNames.get(label) ?? label);
  });
  return { labels, skipped };
}

// The dataset may be a corrected copy, so this returns the replay that leaves the most examples with their final names.
function findBestReplay() {
  const examples = activeOperations.flatMap(({ operation }, index) => (
    Object.entries(operation.examples ?? {}).flatMap(([oldName, digests]) => {
      const finalName = activeOperations.slice(index).reduce((name, { newNames }) => newNames.get(name) ?? name, oldName);
      return digests.filter(isUsableExample).flatMap((digest) => rowsByDigest.get(digest))
        .map((row) => ({ sourceClass: row.givenClass, finalName: normalizeClassName(finalName) }));
    })
  ));
  let best = { matchCount: -1 };
  for (let startIndex = 0; startIndex <= activeOperations.length && best.matchCount < examples.length; startIndex += 1) {
    const replay = replayRenames(startIndex);
    const matchCount = countMatches(examples, ({ sourceClass, finalName }) => (
      normalizeClassName(replay.labels[sourceClass] ?? "") === finalName
    ));
    if (matchCount > best.matchCount) best = { ...replay, matchCount };
  }
  return best;
}

// Recomputes the state of this file from `operationsById`.
function updateClasses() {
  activeOperations = [...operationsById.values()].filter((operation) => operation.action !== "undo")
    .sort((first, second) => first.time - second.time || (first.id < second.id ? -1 : 1))
    .map((operation) => {
      const newNames = new Map(Object.entries(operation.names ?? {}));
      return { operation, newNames, values: new Set(newNames.values()) };
    });
  exampleDigests = new Set(activeOperations.flatMap(({ operation }) => Object.values(operation.examples ?? {}).flat()));
  ({ labels: labelsBySourceClass, skipped: skippedOperations } = findBestReplay());
  classMatcher = createClassMatcher(labelsBySourceClass.filter(Boolean));
  // A class that an earlier review added has no source class, and is renamed like a label of that review.
  labelsByAuditedClass = pageData.sourceClassByAuditedClass.map((sourceClass, classIndex) => (
    labelsBySourceClass[sourceClass]
      ?? resolveLabel({ label: pageData.classLabels[classIndex], time: pageData.reviewTime, bulk: true })
  ));
}

// Returns the current classes: those of the user's files, the created ones, and those of decisions.
function getClassLabels() {
  const createdLabels = activeOperations.filter(({ operation }) => operation.action === "create")
    .map(({ operation }) => resolveLabel({ ...operation, bulk: true }));
  const labels = new Set([...labelsBySourceClass, ...createdLabels]);
  for (const row of rows) labels.add(row.decidedLabel);
  labels.delete(null);
  return [...labels];
}

// Returns the operation that creates the class `label`, in an array that is empty if the class exists.
function createMissingClassOperations(label) {
  return createClassMatcher(getClassLabels()).findClass(label) ? [] : [{ id: createUniqueKey(), action: "create", label }];
}

// `newNames` is an array of [old name, new name], which are replaced simultaneously.
function createRenameOperation(newNames, id = createUniqueKey()) {
  const rowsByLabel = Map.groupBy(rows, getGivenLabel);
  const selectExamples = (label) => (rowsByLabel.get(label) ?? []).map((row) => row.imageDigest)
    .sort((first, second) => isUsableExample(first) - isUsableExample(second))
    .slice(-MAX_OPERATION_EXAMPLES);
  const examples = Object.fromEntries(newNames.map(([oldName]) => [oldName, selectExamples(oldName)]));
  return { id, action: "rename", names: Object.fromEntries(newNames), examples };
}

function describeOperation(operation) {
  if (operation.action === "create") return `New class ${operation.label}`;
  return formatTruncatedList(Object.entries(operation.names).map(([oldName, newName]) => `${oldName} → ${newName}`));
}

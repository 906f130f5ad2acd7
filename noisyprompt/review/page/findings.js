// The findings about whole classes, above the lists. Each has the keys of `build_findings_data` in page_findings.py.
const FINDING_THUMBNAIL_COUNT = 8;
// The findings after these many unsettled ones are shown without images.
const MAX_ILLUSTRATED_FINDINGS = 3;
const findings = pageData.findings.map((finding) => ({ ...finding, rows: getRows(finding.rows) }));
// What the displayed findings depend on, so that an unrelated decision does not rebuild them.
let renderedFindingsState = null;

const getFindingLabels = (finding) => finding.classes.map((classIndex) => labelsByAuditedClass[classIndex]);
const hasLeftAuditedClass = (row) => isRemoved(row) || getCurrentLabel(row) !== getAuditedLabel(row);
const isPendingInFinding = (row) => isOpenToBulk(row) && !hasLeftAuditedClass(row);
const getFindingOperation = (finding) => [operationsById.get(finding.id)].find(isActiveRecord);

function isSettled(finding) {
  const isMerged = finding.type === "overlapping_classes" && new Set(getFindingLabels(finding)).size === 1;
  return isMerged || Boolean(getFindingOperation(finding)) || !finding.rows.some(isPendingInFinding);
}

// Returns the records that undo the class operation and the bulk actions on `finding`.
function createFindingUndoRecords(finding) {
  const bulkDecisions = new Set(finding.rows.map((row) => row.decision).filter((decision) => decision?.bulk));
  const operation = getFindingOperation(finding);
  return (operation ? [operation] : [...bulkDecisions]).map(createUndoRecord);
}

// An action has a `title`, and a function that returns its records. The first is the recommended one.
const createRenameAction = (finding, title, newNames) => ({
  title,
  createRecords: () => [createRenameOperation(newNames.filter(([oldName, newName]) => oldName !== newName), finding.id)],
});

function createRowsAction(finding, title, createRecord, newLabel) {
  const createRecords = () => [
    ...(newLabel ? createMissingClassOperations(newLabel) : []),
    ...createBulkRecords(title, selectDistinctImages(finding.rows.filter(isPendingInFinding)).map(createRecord)),
  ];
  return { title, createRecords };
}

const createMoveAction = (finding, label) => (
  createRowsAction(finding, `Move to ${label}`, (row) => createLabelRecord(row, label), label)
);

function getFindingActions(finding) {
  const [label, ...otherLabels] = getFindingLabels(finding);
  if (finding.type === "mixed_class") {
    const suggestedLabel = labelsByAuditedClass[finding.suggestedClass] ?? finding.suggestedName;
    const moveActions = suggestedLabel && suggestedLabel !== label ? [createMoveAction(finding, suggestedLabel)] : [];
    return [...moveActions, createRowsAction(finding, "Remove them", createRemovalRecord)];
  }
  if (finding.type === "name_mismatch") {
    const newNames = finding.assignment.map(([given, fitting]) => [labelsByAuditedClass[given], pageData.classLabels[fitting]]);
    return [createRenameAction(finding, `Rename the ${formatNumber(newNames.length)} classes`, newNames)];
  }
  const mergeAction = createRenameAction(
    finding,
    `Merge ${otherLabels.length > 1 ? "all" : otherLabels[0]} into ${label}`,
    otherLabels.map((otherLabel) => [otherLabel, label]),
  );
  if (otherLabels.length === 1) {
    return [createRenameAction(finding, `Merge ${label} into ${otherLabels[0]}`, [[label, otherLabels[0]]]), mergeAction];
  }
  const targetClasses = new Map(finding.rows.map((row, index) => [row, finding.targetClasses[index]]));
  const createRecord = (row) => createLabelRecord(row, labelsByAuditedClass[targetClasses.get(row)]);
  return [createRowsAction(finding, `Split ${label} among the others`, createRecord), mergeAction];
}

function applyFindingAction({ title, createRecords }) {
  commitAndRefresh(createRecords(), `Done: ${title}.`, {});
}

// A mixed class is shown by its cluster, and the other findings by typical images of each class.
function createFindingFigures(finding) {
  const createFigure = (figureRows, caption) => createElement(
    "figure", {}, createElement("div", {}, ...figureRows.map(createThumbnail)), createElement("figcaption", {}, caption),
  );
  const exemplarsByClass = Map.groupBy([...exemplars, ...finding.rows].filter(hasThumbnail), (row) => row.auditedClass);
  const getExemplars = (classIndex, count) => [...new Set(exemplarsByClass.get(classIndex))].slice(0, count);
  const [firstLabel] = getFindingLabels(finding);
  if (finding.type === "mixed_class") {
    const clusterRows = selectEvenlySpaced(finding.rows.filter(hasThumbnail), FINDING_THUMBNAIL_COUNT - 2);
    return [createFigure(clusterRows, "These images"), createFigure(getExemplars(finding.classes[0], 2), `Other ${firstLabel}`)];
  }
  const fittingClasses = new Map(finding.assignment);
  const shownClasses = finding.classes.slice(0, FINDING_THUMBNAIL_COUNT);
  return shownClasses.map((classIndex) => createFigure(
    getExemplars(classIndex, Math.floor(FINDING_THUMBNAIL_COUNT / shownClasses.length)),
    [labelsByAuditedClass[classIndex], pageData.classLabels[fittingClasses.get(classIndex)]].filter(Boolean).join(" → "),
  ));
}

function createFindingButtons(finding) {
  // A settled finding's buttons take the position of the clicked one, and would get the second click of a double click.
  const createActionButton = (action, properties) => (
    createButton(action.title, (event) => event.detail <= 1 && applyFindingAction(action), properties)
  );
  const showButton = createButton("Show the images", () => {
    updateView({ ...DEFAULT_VIEW, list: "finding", finding: findings.indexOf(finding) });
    focusCurrentCard();
  });
  if (isSettled(finding)) {
    const createRecords = () => createFindingUndoRecords(finding);
    return [createActionButton({ title: "Undo", createRecords }, { hidden: !createRecords().length }), showButton];
  }
  const buttons = getFindingActions(finding)
    .map((action, index) => createActionButton(action, { className: index ? "" : "primary" }));
  if (finding.type === "mixed_class") {
    const onChoose = (label) => applyFindingAction(createMoveAction(finding, label));
    buttons.splice(-1, 0, createButton("Move to…", () => openClassChooser({ title: "Move these images to", onChoose })));
  }
  return [...buttons, showButton];
}

// Returns what an action on the images of `finding` does that its button does not say.
function describeFindingScope(finding) {
  const heldOutCount = countMatches(finding.rows, isHeldOut);
  const missingCount = finding.type === "name_mismatch" ? 0 : finding.imageCount - finding.rows.length;
  return [
    heldOutCount && `${formatNumber(heldOutCount)} of the images are in validation or test.`,
    missingCount && `${formatNumber(missingCount)} are not on this page, and cannot be moved or removed here.`,
  ].filter(Boolean).join(" ");
}

function renderFindings() {
  const settledFindings = new Set(findings.filter(isSettled));
  const state = JSON.stringify(findings.map((finding) => [settledFindings.has(finding), getFindingLabels(finding)]));
  if (state === renderedFindingsState) return;
  renderedFindingsState = state;
  const illustratedFindings = findings.filter((finding) => !settledFindings.has(finding)).slice(0, MAX_ILLUSTRATED_FINDINGS);
  getElement("findings").hidden = !findings.length;
  getElement("findings").replaceChildren(...findings.map((finding) => {
    const isDone = settledFindings.has(finding);
    const note = createElement("span", { className: "muted" }, isDone ? "" : describeFindingScope(finding));
    const figures = illustratedFindings.includes(finding) ? createFindingFigures(finding) : [];
    return createElement(
      "li",
      { className: isDone ? "settled" : "" },
      createElement("p", {}, createElement("b", {}, isDone ? "Settled. " : ""), finding.message, " ", note),
      createElement("div", { className: "figures", hidden: !figures.length }, ...figures),
      createElement("div", { className: "actions" }, ...createFindingButtons(finding)),
    );
  }));
}

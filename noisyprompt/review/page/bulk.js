// Bulk actions. They apply only to `filteredRows`, and never override a manual decision.
// A plan has the `records` to commit, the `affectedRows`, and a `note` for the confirmation dialog.
const SPOT_CHECK_HINT = "The suggestions over your threshold, in random order. "
  + "Decide about 20 in order, then open the bulk action again.";

function formatCountsBySplit(affectedRows) {
  return SPLIT_ORDER.map((split) => [countMatches(affectedRows, (row) => row.split === split), SPLIT_TITLES[split]])
    .filter(([count]) => count)
    .map(([count, splitTitle]) => `${formatNumber(count)} ${splitTitle}`)
    .join(", ");
}

// Selects one row for each undecided image that satisfies `predicate`. An image with a file in a held-out split is
// skipped, unless the dialog's checkbox includes those.
function selectUndecidedImages(predicate) {
  const candidates = selectDistinctImages(filteredRows.filter((row) => isUndecided(row) && predicate(row)));
  const includesHeldOut = getElement("bulk-held-out").checked;
  const bulkRows = candidates.filter((row) => includesHeldOut || !getIdenticalRows(row).some(isHeldOut));
  const skippedCount = candidates.length - bulkRows.length;
  return { bulkRows, note: skippedCount ? `It skips ${formatCount(skippedCount, "validation or test image")}.` : "" };
}

const getProbabilityThreshold = () => getElement("bulk-probability").valueAsNumber / 100;

function hasProbableSuggestion(row, threshold) {
  const label = getSuggestedLabel(row);
  return label !== null && label !== getAuditedLabel(row) && (getProbability(row, label) ?? 0) >= threshold;
}

// Returns the filtered images whose suggestion reaches `threshold`, decided or not, in the random order of their digests.
function getSpotCheckRows(threshold) {
  return selectDistinctImages(filterCurrentList("").filter((row) => hasProbableSuggestion(row, threshold)))
    .sort((first, second) => (first.imageDigest < second.imageDigest ? -1 : 1));
}

// The audit's probabilities are overconfident on real errors, so only a spot check can predict the wrong labels.
function describeExpectedErrors(imageCount, threshold) {
  const outcomes = getPrefixOutcomes(getSpotCheckRows(threshold), getSuggestedLabel);
  if (!outcomes.length || !imageCount) {
    return "Some of the new labels may be wrong, whatever their probabilities. A spot check tells how many.";
  }
  const errorCount = sumValues(outcomes, (outcome) => outcome);
  // A prediction interval has the variance of both samples.
  const ratio = NORMAL_QUANTILE ** 2 * (1 / outcomes.length + 1 / imageCount);
  const [low, high] = computeWilsonInterval(errorCount / outcomes.length, ratio).map((rate) => rate * imageCount);
  return `You rejected ${errorCount} of ${formatCount(outcomes.length, "random suggestion")}, so expect `
    + `${formatNumber(Math.floor(low))} to ${formatNumber(Math.ceil(high))} wrong labels (95% interval).`;
}

function planRelabeling() {
  const threshold = getProbabilityThreshold();
  const { bulkRows, note } = selectUndecidedImages((row) => hasProbableSuggestion(row, threshold));
  return {
    records: bulkRows.map((row) => createLabelRecord(row, getSuggestedLabel(row))),
    affectedRows: bulkRows.flatMap((row) => (
      getRemainingRows(getIdenticalRows(row)).filter((identicalRow) => getCurrentLabel(identicalRow) !== getSuggestedLabel(row))
    )),
    note: `${describeExpectedErrors(bulkRows.length, threshold)} ${note}`,
  };
}

function planOutlierRemoval() {
  const threshold = getElement("bulk-score").valueAsNumber;
  const { bulkRows, note } = selectUndecidedImages((row) => row.outlierScore <= threshold);
  return { records: bulkRows.map(createRemovalRecord), affectedRows: bulkRows.flatMap(getIdenticalRows), note };
}

// `selectRowsToRemove` takes the remaining rows of a duplicate group, which are sorted by split.
function planDuplicateRemoval(selectRowsToRemove, note) {
  const groups = [...new Set(filteredRows.map((row) => row.duplicateGroup))];
  const affectedRows = groups.flatMap((group) => {
    const remainingRows = getRemainingRows(group);
    if (!getElement("bulk-identical").checked) return selectRowsToRemove(remainingRows);
    return [...Map.groupBy(remainingRows, (row) => row.imageDigest).values()].flatMap(selectRowsToRemove);
  }).filter((row) => !row.keepRecord);
  return { records: affectedRows.map(createFileRemovalRecord), affectedRows, note };
}

const selectRowsInLaterSplits = (group) => group.filter((row) => row.split !== group[0].split);
const selectRedundantRows = (group) => (new Set(group.map(getCurrentLabel)).size === 1 ? group.slice(1) : []);
const ACCEPT_SUGGESTIONS = {
  title: "Take the suggestions",
  verb: "Relabel",
  inputIds: ["bulk-probability", "bulk-held-out"],
  createPlan: planRelabeling,
};
// By list. `inputIds` are the dialog's inputs that the action reads.
const BULK_ACTIONS = {
  suspects: ACCEPT_SUGGESTIONS,
  unlabelled: { ...ACCEPT_SUGGESTIONS, verb: "Label" },
  outliers: {
    title: "Remove outliers",
    verb: "Remove",
    inputIds: ["bulk-score", "bulk-held-out"],
    createPlan: planOutlierRemoval,
  },
  leaks: {
    title: "Remove the later copies",
    verb: "Remove",
    inputIds: ["bulk-identical"],
    createPlan: () => planDuplicateRemoval(selectRowsInLaterSplits, "The files in the earliest split stay."),
  },
  duplicates: {
    title: "Keep one copy of each",
    verb: "Remove",
    inputIds: ["bulk-identical"],
    createPlan: () => (
      planDuplicateRemoval(selectRedundantRows, "One file in the earliest split stays. Sets whose labels differ are skipped.")
    ),
  },
};

function renderBulkPlan() {
  const { title, verb, createPlan } = BULK_ACTIONS[view.list];
  const { affectedRows, note } = createPlan();
  const summary = `${verb} ${formatCount(affectedRows.length, "image")}`;
  getElement("bulk-plan").textContent = affectedRows.length
    ? `${summary}: ${formatCountsBySplit(affectedRows)}. ${note}`
    : "No image matches.";
  getElement("bulk-apply").textContent = summary;
  getElement("bulk-apply").disabled = !affectedRows.length;
  getElement("bulk-apply").onclick = () => {
    getElement("bulk").close();
    // Plan again, since another tab may have added decisions while the dialog was open.
    commitAndRefresh(createBulkRecords(title, createPlan().records), `Done: ${summary.toLowerCase()}.`, { spotCheck: null });
    focusCurrentCard();
  };
}

function openBulkDialog() {
  const { title, inputIds } = BULK_ACTIONS[view.list];
  const imageCount = formatCount(filteredRows.length, "image");
  getElement("bulk-title").textContent = title;
  getElement("bulk-scope").textContent = `Among the ${imageCount} that the list and its filters show.`;
  for (const input of getElement("bulk").querySelectorAll("input")) {
    input.parentElement.hidden = !inputIds.includes(input.id);
  }
  getElement("spot-check").hidden = !inputIds.includes("bulk-probability");
  if (view.spotCheck !== null) getElement("bulk-probability").value = +(100 * view.spotCheck).toFixed(6);
  getElement("bulk-held-out").checked = false;
  getElement("bulk-held-out").parentElement.hidden ||= !rows.some(isHeldOut);
  renderBulkPlan();
  getElement("bulk").showModal();
}

function setUpBulkActions() {
  getElement("open-bulk").onclick = openBulkDialog;
  getElement("bulk").oninput = renderBulkPlan;
  getElement("spot-check").onclick = () => {
    getElement("bulk").close();
    updateView({ spotCheck: getProbabilityThreshold() || 0, state: "" });
    focusCurrentCard();
  };
  getElement("bulk-score").value = outliers.at(-1)?.outlierScore ?? 1;
}

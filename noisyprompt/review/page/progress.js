// The footer: counts of decisions, the recent precision of the suspects, and the measured error rate.
const RECENT_SUSPECT_COUNT = 50;
// The precision is not displayed for fewer images.
const MIN_RECENT_SUSPECTS = 10;
// At or below this fraction of errors among the recent suspects, the page advises to stop.
const LOW_PRECISION = 0.1;

function describeChanges() {
  const decidedRows = rows.filter((row) => row.decision !== null);
  const [keptCount, relabeledCount, removedCount] = [isKept, isRelabeled, isRemoved]
    .map((predicate) => formatNumber(countMatches(decidedRows, predicate)));
  const renamedCount = countMatches(pageData.classLabels, (label, index) => (labelsBySourceClass[index] ?? label) !== label);
  const noun = renamedCount === 1 ? "class" : "classes";
  const renames = renamedCount ? `, ${formatNumber(renamedCount)} ${noun} renamed or merged` : "";
  const heldOutCount = countMatches(decidedRows, (row) => isRelabeled(row) && isHeldOut(row));
  const warning = heldOutCount ? ` That changes ${formatCount(heldOutCount, "validation or test label")}.` : "";
  return `${keptCount} kept, ${relabeledCount} relabelled, ${removedCount} removed${renames}.${warning}`;
}

function describeRecentPrecision() {
  const recentRows = [...suspects, ...contradictedRows].filter((row) => hasManualDecision(row) && !row.decision.copy)
    .sort((first, second) => second.decision.time - first.decision.time)
    .slice(0, RECENT_SUSPECT_COUNT);
  if (recentRows.length < MIN_RECENT_SUSPECTS) return "";
  const errorCount = countMatches(recentRows, hasLeftAuditedClass);
  const isLow = recentRows.length === RECENT_SUSPECT_COUNT && errorCount <= LOW_PRECISION * recentRows.length;
  const advice = isLow ? " Continuing will find few errors: save, and audit again." : "";
  const precision = formatPercent(errorCount / recentRows.length);
  return `${errorCount} of your last ${recentRows.length} suspects were wrong (${precision}).${advice}`;
}

function describeMeasuredErrorRate() {
  if (errorRateEstimate === null) return "";
  const [rate, low, high] = ["rate", "low", "high"].map((name) => `${(100 * errorRateEstimate[name]).toFixed(1)}%`);
  const undecidedRows = rows.filter((row) => row.labelScore !== null && isUndecided(row));
  const remainingCount = Math.round(sumValues(undecidedRows, (row) => 1 - getLabelScore(row)));
  return `Measured on ${errorRateEstimate.count} images: ${rate} of the audited labels are wrong (95% interval ${low} to `
    + `${high}). About ${formatNumber(remainingCount)} of the undecided ones here.`;
}

function renderProgress() {
  getElement("changes").textContent = describeChanges();
  getElement("recent").textContent = describeRecentPrecision();
  getElement("measured").textContent = describeMeasuredErrorRate();
}

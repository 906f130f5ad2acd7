// The audit's images, from page_data.py. A row is one file, with the properties of `ReportRow.to_dict`.
const SPLIT_ORDER = ["train", "val", "test"];
const SPLIT_TITLES = { train: "training", val: "validation", test: "test" };
const pageData = JSON.parse(getElement("page-data").textContent);

const rows = pageData.rows.map((values, index) => {
  // `decision` is the label or removal in effect for this file, and `decidedLabel` its label after the class
  // operations. `keepRecord` accepts the file as a near-duplicate. `duplicateGroup` includes the row itself.
  const row = { index, decision: null, decidedLabel: null, keepRecord: null, duplicateGroup: null, groupNumber: null };
  pageData.rowProperties.forEach((property, valueIndex) => { row[property] = values[valueIndex]; });
  return row;
});
const getRows = (indices) => indices.map((index) => rows[index]);
const suspects = rows.filter((row) => row.isLabelIssue);
const contradictedRows = rows.filter((row) => row.isContradicted && !row.isLabelIssue && row.outlierScore === null);
const outliers = rows.filter((row) => row.outlierScore !== null)
  .sort((first, second) => first.outlierScore - second.outlierScore);
const lowQualityRows = ["blank", "dark", "blurry"].flatMap((kind) => rows.filter((row) => row.qualityIssue === kind));
const unlabeledRows = rows.filter((row) => row.givenClass === null);
const reviewSample = getRows(pageData.reviewSample.indices);
const exemplars = getRows(pageData.exemplars);
const duplicateGroups = pageData.duplicateGroups.map(getRows);
duplicateGroups.forEach((duplicateGroup, groupIndex) => {
  for (const row of duplicateGroup) Object.assign(row, { duplicateGroup, groupNumber: groupIndex + 1 });
});

// Files with identical bytes are one image, and a label decision applies to all of them.
const rowsByDigest = Map.groupBy(rows, (row) => row.imageDigest);
// Includes `row` itself.
const getIdenticalRows = (row) => rowsByDigest.get(row.imageDigest);
// Returns the first of `someRows` with each digest.
const selectDistinctImages = (someRows) => (
  [...Map.groupBy(someRows, (row) => row.imageDigest).values()].map(([firstRow]) => firstRow)
);

// Each label is a class's name after the class operations, or null.
const getGivenLabel = (row) => labelsBySourceClass[row.givenClass] ?? null;
const getAuditedLabel = (row) => labelsByAuditedClass[row.auditedClass] ?? null;
const getSuggestedLabel = (row) => labelsByAuditedClass[row.suggestedClass] ?? null;
const getCurrentLabel = (row) => row.decidedLabel ?? getGivenLabel(row);
const getTopLabels = (row) => row.topClasses.map(([classIndex]) => labelsByAuditedClass[classIndex]);

// Returns the label that Keep confirms: that of a bulk action or an earlier review, or else the given one. A suggestion
// taken in bulk is confirmed by Accept, as it would have been without the bulk action.
function getKeepLabel(row) {
  if (row.decidedLabel === null) return getGivenLabel(row);
  const bulkRecord = getApplicableRecords(row).find((record) => record.bulk && record.action === "label");
  const bulkLabel = bulkRecord && resolveLabel(bulkRecord);
  return bulkLabel && bulkLabel !== getSuggestedLabel(row) ? bulkLabel : getAuditedLabel(row);
}

const isRemoved = (row) => row.decision?.action === "remove";
const hasManualDecision = (row) => row.decision !== null && !row.decision.bulk;
const isRelabeled = (row) => getCurrentLabel(row) !== getGivenLabel(row);
const isKept = (row) => row.decidedLabel !== null && !isRelabeled(row);
const isHeldOut = (row) => row.split !== "train";
const hasSuggestion = (row) => row.suggestedClass !== null && getSuggestedLabel(row) !== getKeepLabel(row);
const hasThumbnail = (row) => row.thumbnailIndex !== null;
const getRemainingRows = (group) => group.filter((row) => !isRemoved(row));

const parsedThumbnailBlocks = new Map();

// Returns a data URL, or null if `row` has no thumbnail.
function getThumbnailUrl(row) {
  if (!hasThumbnail(row)) return null;
  const blockIndex = Math.floor(row.thumbnailIndex / pageData.thumbnailsPerBlock);
  if (!parsedThumbnailBlocks.has(blockIndex)) {
    parsedThumbnailBlocks.set(blockIndex, getElement(`thumbnails-${blockIndex}`).textContent.split(" "));
  }
  const jpegBase64 = parsedThumbnailBlocks.get(blockIndex)[row.thumbnailIndex % pageData.thumbnailsPerBlock];
  return `data:image/jpeg;base64,${jpegBase64}`;
}

// The error rate and the recalibrated scores from the review sample, which mirrors auditing/review_sample.py.
// Neither is displayed for fewer reviewed images, unless those are the whole sample.
const MIN_REVIEWED_SAMPLE = 30;
const NORMAL_QUANTILE = 1.96;
// Has `rate`, `low`, `high`, `intercept`, `slope` and `count`, or is null.
let errorRateEstimate = null;

const computeSigmoid = (logit) => 1 / (1 + Math.exp(-logit));
const clampValue = (value, low, high) => Math.min(high, Math.max(low, value));
const sumValues = (items, getValue) => items.reduce((sum, item, index) => sum + getValue(item, index), 0);

// Returns Wilson's interval [low, high] around `rate`. For `n` independent trials, `ratio` is `NORMAL_QUANTILE ** 2 / n`.
function computeWilsonInterval(rate, ratio) {
  const radius = Math.sqrt(ratio * rate * (1 - rate) + ratio ** 2 / 4);
  return [-radius, radius].map((offset) => clampValue((rate + ratio / 2 + offset) / (1 + ratio), 0, 1));
}

// Returns [intercept, slope] of the logistic regression of `outcomes` on `logits`, by Newton's method.
function fitRecalibration(logits, outcomes) {
  const { newtonSteps, priorSlope, priorPrecisions: [interceptPrecision, slopePrecision] } = pageData.recalibration;
  let [intercept, slope] = [0, 0];
  for (let step = 0; step < newtonSteps; step += 1) {
    const fitted = logits.map((logit) => computeSigmoid(intercept + slope * logit));
    const sumResiduals = (power) => sumValues(logits, (logit, index) => (outcomes[index] - fitted[index]) * logit ** power);
    const sumVariances = (power) => sumValues(logits, (logit, index) => fitted[index] * (1 - fitted[index]) * logit ** power);
    const gradient = [sumResiduals(0) - interceptPrecision * intercept, sumResiduals(1) - slopePrecision * (slope - priorSlope)];
    const hessian = [sumVariances(0) + interceptPrecision, sumVariances(1), sumVariances(2) + slopePrecision];
    const determinant = hessian[0] * hessian[2] - hessian[1] ** 2;
    intercept += (hessian[2] * gradient[0] - hessian[1] * gradient[1]) / determinant;
    slope += (hessian[0] * gradient[1] - hessian[1] * gradient[0]) / determinant;
  }
  return [intercept, slope];
}

// `outcomes` has 1 for each wrong label and 0 for each right one among the sample's first images.
function estimateErrorRate(outcomes) {
  const sample = pageData.reviewSample;
  const count = outcomes.length;
  const logits = sample.logits.slice(0, count);
  const [intercept, slope] = fitRecalibration(logits, outcomes);
  const predictError = (logit) => computeSigmoid(intercept + slope * logit);
  const getInclusionProbability = (weight) => Math.min(1, weight * sample.thresholds[count - 1]);
  const inclusion = sample.weights.map(getInclusionProbability);
  const residuals = logits.map((logit, index) => (outcomes[index] - predictError(logit)) / inclusion[index]);
  const probabilities = sample.population_logits.map(predictError);
  const modelRate = sumValues(sample.population_counts, (binCount, bin) => binCount * probabilities[bin]) / sample.label_count;
  const rate = clampValue(modelRate + sumValues(residuals, (residual) => residual) / sample.label_count, 0, 1);
  const modelVariance = sumValues(probabilities, (probability, bin) => (
    sample.population_counts[bin] * probability * (1 - probability)
      * (1 / getInclusionProbability(sample.population_weights[bin]) - 1)
  ));
  const sampleVariance = sumValues(residuals, (residual, index) => (1 - inclusion[index]) * residual ** 2);
  const variance = Math.max(sampleVariance, modelVariance) / sample.label_count ** 2;
  const [low, high] = computeWilsonInterval(rate, NORMAL_QUANTILE ** 2 * variance / (modelRate * (1 - modelRate)));
  return { rate, low, high, intercept, slope, count };
}

// Returns the manual decision on the image of `row`, if any. One on a file says nothing about the label.
const getManualImageRecord = (row) => [getCurrentRecord({ image: row.imageDigest })].find(isActiveRecord);

// Returns 1 or 0 for each leading row of `someRows` with a manual decision: whether that rejects `getLabel(row)`.
// Only such a prefix of a random order is unbiased, since the later rows were mostly decided as suspects.
function getPrefixOutcomes(someRows, getLabel) {
  const pendingIndex = someRows.findIndex((row) => !getManualImageRecord(row));
  return (pendingIndex < 0 ? someRows : someRows.slice(0, pendingIndex)).map((row) => {
    const record = getManualImageRecord(row);
    return Number(record.action === "remove" || resolveLabel(record) !== getLabel(row));
  });
}

function updateErrorRateEstimate() {
  const outcomes = getPrefixOutcomes(reviewSample, getAuditedLabel);
  const requiredCount = clampValue(reviewSample.length, 1, MIN_REVIEWED_SAMPLE);
  errorRateEstimate = outcomes.length < requiredCount ? null : estimateErrorRate(outcomes);
}

// Returns the probability that the audited label of `row` is right, recalibrated once there is an estimate.
function getLabelScore(row) {
  if (errorRateEstimate === null || row.labelScore === null || row.isConfirmed) return row.labelScore;
  const { minProbability, logitStep } = pageData.recalibration;
  const score = clampValue(row.labelScore, minProbability, 1 - minProbability);
  const errorLogit = Math.round(Math.log((1 - score) / score) / logitStep) * logitStep;
  return computeSigmoid(-errorRateEstimate.intercept - errorRateEstimate.slope * errorLogit);
}

// Returns the probability of the class `label` for `row`, or null if it is unknown. A merged class has its parts' sum.
function getProbability(row, label) {
  if (row.outlierScore !== null) return null;
  const labelScore = getLabelScore(row);
  const isAuditedLabel = labelScore !== null && label === getAuditedLabel(row);
  const otherClasses = row.topClasses
    .filter(([classIndex]) => classIndex !== row.auditedClass && labelsByAuditedClass[classIndex] === label);
  if (!otherClasses.length) return isAuditedLabel ? labelScore : null;
  // The other classes divide what the recalibrated score leaves.
  const scale = labelScore === row.labelScore ? 1 : (1 - labelScore) / (1 - row.labelScore);
  return (isAuditedLabel ? labelScore : 0) + scale * sumValues(otherClasses, ([, probability]) => probability);
}

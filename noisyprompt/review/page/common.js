// Text formatting and DOM helpers. report.html concatenates all scripts of this directory into one scope.
const NUMBER_FORMAT = new Intl.NumberFormat("en");

const formatNumber = (value) => NUMBER_FORMAT.format(value);
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const countMatches = (items, predicate) => items.reduce((count, item) => count + (predicate(item) ? 1 : 0), 0);
const getElement = (id) => document.getElementById(id);

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

function showMessage(message) {
  getElement("message").textContent = message;
}

const createButton = (text, onclick, properties) => createElement("button", { onclick, ...properties }, text);
const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const createUniqueKey = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
// Lets "motor cycle" find motor_cycle, Motor-Cycle and motorcycle.
const normalizeSearchText = (text) => text.normalize("NFKC").toLowerCase().replaceAll(/[\s_-]+/g, "");

function formatTruncatedList(texts, maxCount = 3) {
  const suffix = texts.length > maxCount ? ` and ${formatNumber(texts.length - maxCount)} more` : "";
  return texts.slice(0, maxCount).join(", ") + suffix;
}

// Returns `count` evenly spaced elements of `items`, or all of them if there are no more.
function selectEvenlySpaced(items, count) {
  if (items.length <= count) return items;
  return Array.from({ length: count }, (_, index) => items[Math.floor(index * items.length / count)]);
}

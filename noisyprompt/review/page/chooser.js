// The dialog that chooses a class, or names a new one.
const MAX_LISTED_CLASSES = 50;
const MATCH_RANKS = { exact: 0, prefix: 1, newClass: 2, substring: 3 };

// Returns the options for the typed `name`, best first, each with a `label` and a `rank`.
function searchClasses(name, labels, renamedLabel) {
  const query = normalizeSearchText(name);
  const exactLabel = createClassMatcher(labels).findClass(name);
  const options = labels.flatMap((label) => {
    const texts = [label, getClassTitle(label)].map(normalizeSearchText);
    if (label === exactLabel) return [{ label, rank: MATCH_RANKS.exact }];
    if (texts.some((text) => text.startsWith(query))) return [{ label, rank: MATCH_RANKS.prefix }];
    return texts.some((text) => text.includes(query)) ? [{ label, rank: MATCH_RANKS.substring }] : [];
  });
  if (name && !exactLabel && name !== renamedLabel) options.push({ label: name, rank: MATCH_RANKS.newClass });
  return options.sort((first, second) => first.rank - second.rank);
}

// `onChoose` gets a class's name. `row` is the one image to label, and `renamedLabel` the class to rename, if any.
function openClassChooser({ title = "Choose a class", row, renamedLabel, onChoose }) {
  const currentLabels = new Set(getClassLabels());
  currentLabels.delete(renamedLabel);
  const labels = [...new Set(row ? getTopLabels(row) : []).intersection(currentLabels).union(currentLabels)];
  const exemplarsByLabel = groupExemplars(row);

  function createOption({ label, rank }) {
    const isNew = rank === MATCH_RANKS.newClass;
    const [exemplar] = exemplarsByLabel.get(label) ?? [];
    const icon = exemplar ? Object.assign(createThumbnail(exemplar), { alt: "" }) : createElement("i", {}, isNew ? "+" : "");
    const prefix = renamedLabel ? (isNew ? "Rename to " : "Merge into ") : (isNew ? "New class: " : "");
    const probability = createElement("span", { className: "probability" }, row ? formatProbability(row, label) : "");
    const button = createElement("button", {}, icon, createElement("b", {}, prefix + getClassTitle(label)), probability);
    button.onclick = () => {
      getElement("chooser").close();
      onChoose(label);
    };
    return button;
  }

  function renderOptions() {
    const name = getElement("class-search").value.toWellFormed().trim();
    const options = searchClasses(name, labels, renamedLabel);
    const buttons = options.slice(0, MAX_LISTED_CLASSES).map(createOption);
    // Enter takes the first option only if the text leaves no doubt. A prefix suffices for one image, since its card
    // shows the result.
    const firstRank = options[0]?.rank;
    const isUnambiguous = row
      ? name && firstRank === MATCH_RANKS.prefix
      : firstRank === MATCH_RANKS.newClass && options.length === 1;
    const isDefault = firstRank === MATCH_RANKS.exact || isUnambiguous;
    buttons[0]?.classList.toggle("default", Boolean(isDefault));
    getElement("class-list").replaceChildren(...buttons);
    const omittedCount = options.length - buttons.length;
    getElement("more-classes").textContent = omittedCount ? `Type to find the other ${formatNumber(omittedCount)}.` : "";
  }

  getElement("chooser-title").textContent = title;
  getElement("class-search").value = "";
  getElement("class-search").oninput = renderOptions;
  renderOptions();
  getElement("chooser-thumbnail").replaceChildren(...(row ? [createThumbnail(row)] : []));
  getElement("chooser").showModal();
}

// Without a default option, Enter only moves the focus to the first one.
function handleChooserKeydown(event) {
  const controls = [getElement("class-search"), ...getElement("class-list").children];
  const focusedIndex = controls.indexOf(event.target);
  if (event.key === "ArrowDown") controls[focusedIndex + 1]?.focus();
  else if (event.key === "ArrowUp") controls[focusedIndex - 1]?.focus();
  else if (event.key !== "Enter" || event.isComposing || (focusedIndex !== 0 && !event.repeat)) return;
  else if (!event.repeat) controls[1]?.[controls[1].matches(".default") ? "click" : "focus"]();
  event.preventDefault();
  event.stopPropagation();
}

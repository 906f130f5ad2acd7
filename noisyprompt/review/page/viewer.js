// The dialog that enlarges an image beside exemplars of its classes.
const MAX_GALLERY_IMAGES = 4;

// Returns the exemplars by their current label, without removed ones and the image of the optional `excludedRow`.
function groupExemplars(excludedRow) {
  const remainingExemplars = getRemainingRows(exemplars).filter((row) => row.imageDigest !== excludedRow?.imageDigest);
  return Map.groupBy(remainingExemplars, getCurrentLabel);
}

function createGallery(title, galleryRows = []) {
  const thumbnails = galleryRows.slice(0, MAX_GALLERY_IMAGES).map(createThumbnail);
  const content = createElement("div", {}, ...(thumbnails.length ? thumbnails : ["There is none to show."]));
  return createElement("section", {}, createElement("h3", {}, title), content);
}

const encodePath = (path) => path.toWellFormed().split(pageData.pathSeparator).map(encodeURIComponent).join("/");

// A directory has no URL if the path from the page to it would disclose others. The reviewer can then enter the root.
function renderOriginalLink() {
  const { directoryIndex, fileName } = filteredRows[cursor];
  const directoryUrl = pageData.directoryUrls[directoryIndex];
  const enteredRoot = encodePath(getElement("image-root").value).replace(/^\/*/, "file:///").replace("%3A", ":");
  getElement("original").href = directoryUrl
    ? `${directoryUrl}/${encodePath(fileName).split("/").at(-1)}`
    : `${enteredRoot}/${encodePath(fileName.replace(/^…./, ""))}`;
  getElement("original").hidden = directoryIndex === null || !(directoryUrl || getElement("image-root").value);
  getElement("image-root").parentElement.hidden = directoryUrl !== null;
}

function renderViewer() {
  const row = filteredRows[cursor];
  if (!row) {
    getElement("viewer").close();
    return;
  }
  const card = createCard(cursor);
  renderCardState(card);
  getElement("viewer-card").replaceChildren(card);
  const position = `${formatNumber(cursor + 1)} of ${formatNumber(filteredRows.length)}`;
  getElement("viewer-title").textContent = `${getCurrentList().title}: ${position}`;
  const keepLabel = getKeepLabel(row);
  const alternative = hasSuggestion(row) ? getSuggestedLabel(row) : getTopLabels(row).find((label) => label !== keepLabel);
  const exemplarsByLabel = groupExemplars(row);
  const galleries = [...new Set([keepLabel, alternative, getCurrentLabel(row)])].filter(Boolean)
    .map((label) => createGallery(`Typical of ${getClassTitle(label)}`, exemplarsByLabel.get(label)));
  if (row.duplicateGroup) {
    galleries.push(createGallery("Its near-duplicates", row.duplicateGroup.filter((member) => member !== row)));
  }
  getElement("examples").replaceChildren(...galleries);
  renderOriginalLink();
}

function openViewer() {
  if (getElement("viewer").open) return;
  renderViewer();
  getElement("viewer").showModal();
  focusCurrentCard();
}

function setUpViewer() {
  getElement("viewer").onclose = focusCurrentCard;
  getElement("viewer-previous").onclick = () => moveToCard(cursor - 1);
  getElement("viewer-next").onclick = () => moveToCard(cursor + 1);
  getElement("image-root").oninput = renderOriginalLink;
}

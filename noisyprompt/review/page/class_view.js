// The Classes list: an index of the classes, and one class as its clusters.
// The displayed images of each cluster, until the reviewer opens it.
const CLUSTER_PREVIEW_COUNT = 8;
const MAX_CLASS_TILES = 500;
// The rows of the displayed class that match the filters, by `getClusterKey`, the largest cluster first.
let rowsByCluster = new Map();

// The audit clustered each of its classes, so a merged class has the clusters of both.
const getClusterKey = (row) => `${row.auditedClass}/${row.clusterId}`;
const isClassIndexShown = () => view.list === "classes" && view.label === null;

function getClassRows() {
  return rows.filter((row) => (
    view.label !== null && getCurrentLabel(row) === view.label && (view.cluster === null || getClusterKey(row) === view.cluster)
  ));
}

// Returns the rows to display of `classRows`, by cluster.
function arrangeClusters(classRows) {
  const clusters = [...Map.groupBy(classRows, getClusterKey)].sort((first, second) => second[1].length - first[1].length);
  rowsByCluster = new Map(clusters);
  if (view.cluster !== null) return classRows;
  return clusters.flatMap(([, clusterRows]) => {
    const previewRows = clusterRows.some(hasThumbnail) ? clusterRows.filter(hasThumbnail) : clusterRows;
    return selectEvenlySpaced(previewRows, CLUSTER_PREVIEW_COUNT);
  });
}

function createClusterHeader(row) {
  const cluster = getClusterKey(row);
  const clusterRows = rowsByCluster.get(cluster);
  const name = view.cluster === null ? `Cluster ${[...rowsByCluster.keys()].indexOf(cluster) + 1}` : "One cluster";
  return [
    createElement("h3", {}, `${name}: ${formatCount(clusterRows.length, "image")}`),
    createButton("Open", () => updateViewFromControl({ cluster }), { hidden: view.cluster !== null }),
    createButton("Select all", () => selectAllRows(clusterRows)),
  ];
}

function showClass(label) {
  updateView({ ...DEFAULT_VIEW, list: "classes", label });
  getElement("intro").scrollIntoView({ block: "nearest" });
}

function createClassTiles() {
  const rowsByLabel = Map.groupBy(getRemainingRows(rows), getCurrentLabel);
  const query = normalizeSearchText(view.search);
  const labels = getClassLabels().filter((label) => normalizeSearchText(getClassTitle(label)).includes(query))
    .sort(new Intl.Collator(undefined, { numeric: true }).compare);
  const tiles = labels.slice(0, MAX_CLASS_TILES).map((label) => {
    const classRows = rowsByLabel.get(label) ?? [];
    const thumbnails = [classRows.findLast(hasThumbnail)].filter(Boolean).map(createThumbnail);
    const count = createElement("small", {}, formatCount(classRows.length, "image"));
    const text = createElement("span", {}, createElement("b", {}, getClassTitle(label)), count);
    const icon = thumbnails.length ? Object.assign(thumbnails[0], { alt: "" }) : createElement("i", {});
    return createElement("button", { onclick: () => showClass(label) }, icon, text);
  });
  const omittedCount = labels.length - tiles.length;
  return omittedCount ? [...tiles, `Search to find the other ${formatNumber(omittedCount)}.`] : tiles;
}

function renameClass(oldName, newName, viewChanges) {
  const isMerge = getClassLabels().includes(newName);
  const message = isMerge ? `Merged ${oldName} into ${newName}.` : `Renamed ${oldName} to ${newName}.`;
  commitAndRefresh([createRenameOperation([[oldName, newName]])], message, viewChanges);
}

function createClass(label) {
  const operations = createMissingClassOperations(label);
  if (operations.length) commitAndRefresh(operations, `Created ${label}. Give images to it with “Other…”.`);
  else showClass(label);
}

function renderClassControls() {
  const isClassShown = view.list === "classes" && view.label !== null;
  getElement("class-title").textContent = isClassShown ? getClassTitle(view.label) : "";
  for (const id of ["class-title", "class-back", "rename-class"]) getElement(id).hidden = !isClassShown;
  getElement("class-back").textContent = view.cluster === null ? "← Classes" : "← Clusters";
  getElement("create-class").hidden = !isClassIndexShown();
  getElement("filters").classList.toggle("search-only", isClassIndexShown());
  getElement("search").placeholder = getElement("search").ariaLabel = isClassIndexShown() ? "Class name" : "File name";
}

function setUpClassView() {
  getElement("class-back").onclick = () => showClass(view.cluster === null ? null : view.label);
  getElement("create-class").onclick = () => openClassChooser({ title: "Name the new class", onChoose: createClass });
  getElement("rename-class").onclick = () => openClassChooser({
    title: `Rename or merge ${getClassTitle(view.label)}`,
    renamedLabel: view.label,
    onChoose: (label) => renameClass(view.label, label, { label: label.normalize("NFC").replaceAll(/\s+/g, " "), cluster: null }),
  });
}

"""Change the labels in the items of Label Studio, FiftyOne, SageMaker and Vertex AI. Their ids and other fields stay.

Each function takes every row's item in the parsed JSON, the table, and its edits.
"""

from collections.abc import Sequence

from noisyprompt._internal.errors import UserError
from noisyprompt.readers.cells import parse_label
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.tool_exports import REVIEW_KEY, SAGEMAKER_METADATA_SUFFIX, Item
from noisyprompt.review.writers.edits import TableEdits


def _get_new_labels(parsed_table: ParsedLabelTable, edits: TableEdits) -> dict[int, str]:
    cells = {} if parsed_table.roles.label is None else edits.cells.get(parsed_table.roles.label, {})
    return {row: parse_label(cell) for row, cell in cells.items()}


def edit_label_studio_items(items: Sequence[Item], parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    """Apply `edits` to `items`. Each item is an annotation, or a task without annotations."""
    tag, labels = parsed_table.label_column, _get_new_labels(parsed_table, edits)

    def find_results(item: Item) -> list[Item]:
        results = item.get("result", ())
        return [result for result in results if result.get("type") == "choices" and str(result["from_name"]) == tag]

    example = next((result for item in items for result in find_results(item)), None)
    for row in labels.keys() | edits.reviews.keys():
        if example is None:
            raise UserError(f"{parsed_table.table.name} has no <Choices> tag '{tag}' to correct. Write CSV.")
        if "data" in (item := items[row]):
            item.setdefault("annotations", []).append(item := {"result": []})
        if not find_results(item):
            tag_fields: Item = {key: example[key] for key in ("from_name", "to_name", "type") if key in example}
            item["result"].append(tag_fields | {"value": {}})
        for result in find_results(item):
            if row in labels:
                result["value"]["choices"] = [labels[row]]
            if row in edits.reviews:
                result["meta"] = (result.get("meta") or {}) | edits.reviews[row]


def edit_fiftyone_samples(items: Sequence[Item], parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    """Apply `edits` to `items`. The review is stored in the label: FiftyOne rejects undeclared sample fields."""
    name = parsed_table.label_column
    is_list = any("classifications" in (item.get(name) or {}) for item in items)
    for row, label in _get_new_labels(parsed_table, edits).items():
        field = items[row][name] = items[row].get(name) or {"_cls": "Classifications" if is_list else "Classification"}
        if is_list:
            field["classifications"] = field.get("classifications") or [{"_cls": "Classification"}]
        (field["classifications"][0] if is_list else field)["label"] = label
    for row, review in edits.reviews.items():
        items[row][name][REVIEW_KEY] = review


def edit_sagemaker_lines(items: Sequence[Item], parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    """Apply `edits` to `items`. The job's attribute has the class index, and its metadata has the class name."""
    name = parsed_table.label_column
    metadata_key = name + SAGEMAKER_METADATA_SUFFIX
    renamed_classes = next(iter(edits.renamed_categories.values()), {})
    indices, job_metadata = {}, {}
    for item in items:
        metadata = item.get(metadata_key) or {}
        if "class-name" in metadata or "class-map" in metadata:
            job_metadata = {key: metadata[key] for key in ("type", "job-name", "class-map") if key in metadata}
            for index, label in metadata.get("class-map", {str(item.get(name)): metadata.get("class-name")}).items():
                if index.isdecimal():
                    indices[renamed_classes.get(label, label)] = int(index)
    for row, label in _get_new_labels(parsed_table, edits).items():
        if label not in indices:
            indices[label] = max(indices.values(), default=-1) + 1
        item, index = items[row], indices[label]
        metadata = item[metadata_key] = (item.get(metadata_key) or {}) | job_metadata
        metadata.pop("failure-reason", None)
        if "class-map" in metadata:
            item[name], metadata["class-map"] = [index], {str(index): label}
        else:
            item[name], metadata["class-name"] = index, label
    for row, review in edits.reviews.items():
        items[row][REVIEW_KEY] = review


def edit_vertex_lines(items: Sequence[Item], parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    """Apply `edits` to `items`. A line has one annotation, or a list of annotations in a multi-label dataset."""
    has_lists = any("classificationAnnotations" in item for item in items)
    for row, label in _get_new_labels(parsed_table, edits).items():
        is_list = has_lists and "classificationAnnotation" not in items[row]
        key = "classificationAnnotations" if is_list else "classificationAnnotation"
        items[row][key] = items[row].get(key) or ([{}] if is_list else {})
        (items[row][key][0] if is_list else items[row][key])["displayName"] = label
    for row, review in edits.reviews.items():
        items[row][REVIEW_KEY] = review

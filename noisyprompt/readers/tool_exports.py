"""The nested JSON exports of labelling tools: Label Studio, FiftyOne, SageMaker Ground Truth and Vertex AI."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.cells import cell_to_text
from noisyprompt.readers.table import JsonPath, LabelTable, MissingLabelsError, build_table_from_mappings

# Where `correct` records a review in a nested export, and the keys of that record.
REVIEW_KEY, REVIEW_COLUMNS = "noisyprompt", ("confirmed", "original_label")
SAGEMAKER_METADATA_SUFFIX, SAGEMAKER_JOB_TYPE = "-metadata", "groundtruth/image-classification"
VERTEX_SPLIT_KEY = "aiplatform.googleapis.com/ml_use"
FIFTYONE_LABEL_TYPES = ("Classification", "Classifications")

type Item = dict[str, Any]


class _LabelStudioAnnotation(NamedTuple):
    # The distinct choices of all regions, by the name of their <Choices> tag.
    choices: dict[str, list[Any]]
    # By tag, the `meta` of the tag's result, where `correct` records a review.
    reviews: dict[str, Any]
    json_path: JsonPath
    annotator: Any = None


def parse_tool_export(file: Path, items: list[Item], items_path: JsonPath, source: DatasetSource) -> LabelTable | None:
    """Return the table for the `items` at `items_path` in `file`, or None if they are in no tool's format.

    `source` may name the field that has the labels.
    """
    for tool_name, is_tool_item, parse_items in _EXPORT_FORMATS:
        if any(map(is_tool_item, items)):
            try:
                table = parse_items(file, items, source)
            except (AttributeError, KeyError, TypeError) as error:
                raise UserError(f"{file} is not a valid {tool_name} export ({error!r}). Export it again.") from error
            json_paths = table.json_paths or [(index,) for index in range(len(items))]
            return replace(table, has_source_columns=False, json_paths=[(*items_path, *path) for path in json_paths])
    return None


def get_review_cells(review: object) -> dict[str, Any]:
    """Return the cells of the review's columns in `review`, an object that `correct` may have added to an export."""
    return {name: review[name] for name in REVIEW_COLUMNS if name in review} if isinstance(review, dict) else {}


def list_label_attributes(label: Item) -> list[str]:
    """Return the keys of the object `label` that qualify its class, such as `confidence` and `tags`, if not empty."""
    return [
        key
        for key, value in label.items()
        if key not in ("label", "choices", REVIEW_KEY)
        and not str(key).startswith("_")
        and cell_to_text(value) not in ("", "[]", "{}")
    ]


def _list_distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _select_label_field(file: Path, field_names: Sequence[str], kind: str, source: DatasetSource) -> str:
    """Return the one of `field_names` that `source` names, or the only one. `kind` names the fields in errors."""
    if not field_names:
        raise MissingLabelsError(f"{file} has no {kind}. Export the labels of a classification task.")
    if source.label_column in field_names or (not source.label_column and len(field_names) == 1):
        return source.label_column or field_names[0]
    raise UserError(f"The {kind} of {file} are {format_truncated_list(field_names, 20)}. Name one with --label-column.")


def _parse_label_studio_tasks(file: Path, tasks: list[Item], source: DatasetSource) -> LabelTable:
    """Return a table with a row for each annotation that was not skipped. Model predictions are ignored."""
    annotations = [
        (task["data"], annotation)
        for index, task in enumerate(tasks)
        for annotation in _parse_task_annotations(task, index)
    ]
    tag_names = _list_distinct(name for _, annotation in annotations for name in annotation.choices)
    if not tag_names:
        raise MissingLabelsError(f"No annotation in {file} selects a class. Export a project that has a <Choices> tag.")
    # --label-column may also name a field of the tasks' data.
    tag_name = source.label_column or _select_label_field(file, tag_names, "<Choices> tags", source)
    rows = []
    for task_data, annotation in annotations:
        # The data imported with the image may include an older label, which must not be mistaken for the annotation.
        row = {key: value for key, value in task_data.items() if key not in ("label", "choice")}
        row |= annotation.choices if source.label_column else {"label": annotation.choices.get(tag_name)}
        row |= {"annotator": annotation.annotator, "confirmed": False}
        rows.append(row | get_review_cells(annotation.reviews.get(tag_name)))
    table = build_table_from_mappings(str(file), rows, file.parent)
    table.json_format, table.json_paths = "label_studio", [annotation.json_path for _, annotation in annotations]
    table.label_field, table.label_field_choices = "" if source.label_column else tag_name, tag_names

    raw_annotations = [annotation for task in tasks for annotation in task.get("annotations", ())]
    results = (result for annotation in raw_annotations for result in annotation.get("result") or ())
    table.ignored_fields = _list_distinct(
        str(result["from_name"]) for result in results if result.get("type") != "choices" and "from_name" in result
    )
    if ground_truth_count := sum(bool(annotation.get("ground_truth")) for annotation in raw_annotations):
        table.notes.append(
            f"{ground_truth_count:,} annotation(s) are marked `ground_truth`. They are checked like the others, since "
            "Label Studio sets that mark on imported annotations by default."
        )
    if rejected_count := sum(annotation.get("last_action") == "rejected" for annotation in raw_annotations):
        table.notes.append(f"{rejected_count:,} annotation(s) that a reviewer rejected were skipped.")
    return table


def _parse_task_annotations(task: Item, task_index: int) -> list[_LabelStudioAnnotation]:
    """Return the annotations of `task`, which has the index `task_index`, or else one without choices."""
    annotations = []
    for index, annotation in enumerate(task.get("annotations", ())):
        if annotation.get("was_cancelled") or annotation.get("last_action") == "rejected":
            continue
        choices: dict[str, list[Any]] = {}
        reviews: dict[str, Any] = {}
        for result in annotation["result"]:
            if result.get("type") == "choices":
                tag_name, values = str(result["from_name"]), result["value"]["choices"]
                tag_choices = choices.setdefault(tag_name, [])
                tag_choices += [value for value in _wrap_in_list(values) if value not in tag_choices]
                reviews.setdefault(tag_name, result.get("meta"))
        user = annotation.get("completed_by")
        annotator = user.get("email") or user.get("id") if isinstance(user, dict) else user
        annotations.append(_LabelStudioAnnotation(choices, reviews, (task_index, "annotations", index), annotator))
    return annotations or [_LabelStudioAnnotation({}, {}, (task_index,))]


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_label_studio_task(item: Item) -> bool:
    return isinstance(item.get("data"), dict) and "annotations" in item


def _is_fiftyone_sample(item: Item) -> bool:
    return "filepath" in item and any(isinstance(value, dict) and "_cls" in value for value in item.values())


def _parse_fiftyone_samples(file: Path, samples: list[Item], source: DatasetSource) -> LabelTable:
    """Return a row for each of the `samples` of a `FiftyOneDataset`. A sample's split is one of its tags."""
    field_names = _list_distinct(
        key
        for sample in samples
        for key, value in sample.items()
        if isinstance(value, dict) and value.get("_cls") in FIFTYONE_LABEL_TYPES
    )
    # FiftyOne's own name for the label field, as opposed to the prediction fields.
    if not source.label_column and "ground_truth" in field_names:
        source = source._replace(label_column="ground_truth")
    field_name = _select_label_field(file, field_names, "Classification fields", source)
    rows, attribute_names = [], []
    for sample in samples:
        field = sample.get(field_name) or {}
        classifications = field.get("classifications", [field])
        labels = [classification.get("label") for classification in classifications]
        attribute_names += [f"{field_name}.{key}" for item in classifications for key in list_label_attributes(item)]
        row = {key: value for key, value in sample.items() if not key.startswith("_") and key != "metadata"}
        rows.append(row | {field_name: labels} | get_review_cells(field.get(REVIEW_KEY)))
    table = build_table_from_mappings(str(file), rows, file.parent)
    return replace(
        table, json_format="fiftyone_samples", label_field=field_name, ignored_fields=_list_distinct(attribute_names)
    )


def _is_sagemaker_line(item: Item) -> bool:
    return "source-ref" in item and any(key.endswith(SAGEMAKER_METADATA_SUFFIX) for key in item)


def _parse_sagemaker_lines(file: Path, lines: list[Item], source: DatasetSource) -> LabelTable:
    """Return a row for each of the `lines` of an output manifest, where each labelling job adds an attribute."""
    job_types = {
        key.removesuffix(SAGEMAKER_METADATA_SUFFIX): str(metadata.get("type", ""))
        for line in lines
        for key, metadata in line.items()
        if key.endswith(SAGEMAKER_METADATA_SUFFIX) and isinstance(metadata, dict) and "failure-reason" not in metadata
    }
    attribute_names = [name for name, job_type in job_types.items() if job_type.startswith(SAGEMAKER_JOB_TYPE)]
    attribute_name = _select_label_field(file, attribute_names, "image classification jobs", source)
    rows = []
    for line in lines:
        # The attribute holds indices. `confidence` is 0 if there was one worker, so 0 does not deny the label.
        metadata = line.get(attribute_name + SAGEMAKER_METADATA_SUFFIX) or {}
        if "class-map" in metadata:
            labels = [metadata["class-map"][str(index)] for index in line[attribute_name]]
        else:
            labels = [metadata.get("class-name")]
        row = {key: value for key, value in line.items() if not key.endswith(SAGEMAKER_METADATA_SUFFIX)}
        row |= {attribute_name: labels} | get_review_cells(row.pop(REVIEW_KEY, None))
        rows.append(row | ({"annotator": "automated"} if metadata.get("human-annotated") == "no" else {}))
    table = build_table_from_mappings(str(file), rows, file.parent)
    return replace(table, json_format="sagemaker", label_field=attribute_name)


def _parse_vertex_lines(file: Path, lines: list[Item], source: DatasetSource) -> LabelTable:
    """Return a row for each of the `lines` of an import or export file of a Vertex AI image dataset."""
    annotation_keys = "classificationAnnotation", "classificationAnnotations"
    if not any(key in line for line in lines for key in annotation_keys):
        raise MissingLabelsError(f"{file} has no {annotation_keys[0]}. Export the labels of a classification task.")
    rows = []
    for line in lines:
        annotations = [annotation for key in annotation_keys for annotation in _wrap_in_list(line.get(key) or [])]
        row = {
            "filepath": line["imageGcsUri"],
            "label": [annotation.get("displayName") for annotation in annotations],
            "ml_use": (line.get("dataItemResourceLabels") or {}).get(VERTEX_SPLIT_KEY),
        }
        rows.append(row | get_review_cells(line.get(REVIEW_KEY)))
    known_keys = {"imageGcsUri", "dataItemResourceLabels", *annotation_keys, REVIEW_KEY}
    ignored_fields = _list_distinct(key for line in lines for key in line if key not in known_keys)
    table = build_table_from_mappings(str(file), rows, file.parent)
    return replace(table, json_format="vertex", ignored_fields=ignored_fields)


# Each tool's name, a test that identifies an item of its export, and its parser.
_EXPORT_FORMATS: list[tuple[str, Callable[[Item], bool], Callable[[Path, list[Item], DatasetSource], LabelTable]]] = [
    ("Label Studio", _is_label_studio_task, _parse_label_studio_tasks),
    ("FiftyOne", _is_fiftyone_sample, _parse_fiftyone_samples),
    ("SageMaker", _is_sagemaker_line, _parse_sagemaker_lines),
    ("Vertex AI", lambda item: "imageGcsUri" in item, _parse_vertex_lines),
]

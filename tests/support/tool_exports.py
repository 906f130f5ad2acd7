"""Items in the export formats of labelling tools. Each is of the image `name`.jpg."""

import json


def format_json_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def make_label_studio_task(name, *region_labels):
    """Return a task with one imported annotation, which has a result for each of `region_labels`."""
    results = [
        {
            "id": f"region{index}",
            "from_name": "pet",
            "to_name": "image",
            "type": "choices",
            "value": {"choices": [label]},
        }
        for index, label in enumerate(region_labels)
    ]
    annotation = {"id": 1, "completed_by": 1, "ground_truth": True, "was_cancelled": False, "result": results}
    return {"id": 1, "data": {"image": f"/data/local-files/?d={name}.jpg"}, "annotations": [annotation]}


def make_fiftyone_sample(name, label, *tags, **other_labels):
    """Return a sample with `label`, which may be None, in `ground_truth`, and `other_labels` by field name."""
    fields = {
        field_name: value and {"_id": {"$oid": "0" * 24}, "_cls": "Classification", "tags": [], "label": value}
        for field_name, value in ({"ground_truth": label} | other_labels).items()
    }
    sample = {"_id": {"$oid": name * 24}, "filepath": f"data/{name}.jpg", "tags": list(tags), "metadata": None}
    return sample | {"_media_type": "image", "_rand": 0.999} | fields


def make_sagemaker_line(name, label, attribute_name="pet", **metadata_fields):
    """Return a line of the job `attribute_name`, whose classes are cat and dog. One worker gives the confidence 0."""
    metadata = {"class-name": label, "confidence": 0, "type": "groundtruth/image-classification"}
    return {
        "source-ref": f"s3://bucket/images/{name}.jpg",
        attribute_name: ["cat", "dog"].index(label),
        f"{attribute_name}-metadata": metadata | {"human-annotated": "yes"} | metadata_fields,
    }


def make_vertex_line(name, label, split):
    return {
        "imageGcsUri": f"gs://bucket/{name}.jpg",
        "classificationAnnotation": {"displayName": label, "annotationResourceLabels": {"source": "import"}},
        "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": split},
    }

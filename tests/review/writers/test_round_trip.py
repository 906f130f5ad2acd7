"""In each format, the output is the input with only the decided values changed, as that format's library reads it."""

import csv
import json
import random
from pathlib import Path

import openpyxl
import pandas
import pytest

from tests.support.dataset_builders import read_dataset, write_dataset
from tests.support.reviews import correct_images, make_rename
from tests.support.tool_exports import make_fiftyone_sample, make_vertex_line

CLASSES = ["cat", "dog", "sea, lion"]
NOTES = ["plain", " =1+1", '"Big" cat', "a,b;c\td", "two\nlines", "Köln 猫", "00007", "-dx", "'quoted", "null"]
NAMES = [f"{index}.png" for index in range(12)]


def write_delimited(rows, path, generator):
    options = {"quoting": generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])}
    options |= {"lineterminator": generator.choice(["\n", "\r\n"]), "delimiter": "\t" if path.suffix == ".tsv" else ","}
    with path.open("w", encoding=generator.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        csv.writer(file, **options).writerows([rows[0], *(row.values() for row in rows)])


def read_delimited(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def write_workbook(rows, path, _generator):
    workbook = openpyxl.Workbook()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        workbook.active.append(row)
    workbook.save(path)


def read_workbook(path):
    header, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def write_json(rows, path, generator):
    options = {"indent": generator.choice([None, 2, "\t"]), "ensure_ascii": generator.random() < 0.5}
    path.write_text(json.dumps({"licence": "CC0", "images": rows}, **options), "utf-8")


def write_json_lines(rows, path, _generator):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_label_studio(rows, path, _generator):
    def make_task(index, row):
        result = {"id": f"r{index}", "from_name": "kind", "to_name": "image", "type": "choices"}
        annotation = {"id": 100 + index, "completed_by": 1, "result": [result | {"value": {"choices": [row["label"]]}}]}
        return {"id": index, "data": {"image": row["file"], "note": row["note"]}, "annotations": [annotation]}

    path.write_text(json.dumps([make_task(index, row) for index, row in enumerate(rows)]))


def read_label_studio(path):
    def flatten(task):
        (result,) = task["annotations"][0]["result"]
        result.pop("meta", None)
        return {"file": task["data"]["image"], "label": result["value"].pop("choices")[0], "task": task}

    return list(map(flatten, json.loads(path.read_bytes())))


def write_fiftyone(rows, path, _generator):
    labels = {row["file"].removesuffix(".png"): CLASSES.index(row["label"]) for row in rows}
    path.write_text(json.dumps({"classes": CLASSES, "labels": labels}))


def read_fiftyone(path):
    content = json.loads(path.read_bytes())
    return [{"file": f"{name}.png", "label": content["classes"][index]} for name, index in content["labels"].items()]


def write_sagemaker(rows, path, _generator):
    def make_line(row):
        metadata = {"class-name": row["label"], "type": "groundtruth/image-classification", "job-name": "pets"}
        return {
            "source-ref": f"s3://bucket/{row['file']}",
            "pet": CLASSES.index(row["label"]),
            "pet-metadata": metadata,
        }

    write_json_lines(map(make_line, rows), path, None)


def read_sagemaker(path):
    lines = read_json_lines(path)
    classes = {(line.pop("pet"), line["pet-metadata"]["class-name"]) for line in lines}
    assert len(classes) == len(dict(classes)) == len({name for _, name in classes})
    return [flatten_item(line, line["source-ref"], line["pet-metadata"].pop("class-name")) for line in lines]


def write_vertex(rows, path, _generator):
    write_json_lines(
        [
            make_vertex_line(row["file"], row["label"], "training") | {"imageGcsUri": f"gs://bucket/{row['file']}"}
            for row in rows
        ],
        path,
        None,
    )


def read_vertex(path):
    lines = read_json_lines(path)
    return [
        flatten_item(line, line["imageGcsUri"], line["classificationAnnotation"].pop("displayName")) for line in lines
    ]


def write_fiftyone_samples(rows, path, _generator):
    samples = [make_fiftyone_sample("a", row["label"], model="cat") | {"filepath": row["file"]} for row in rows]
    path.write_text(json.dumps({"samples": samples}))


def read_fiftyone_samples(path):
    samples = json.loads(path.read_bytes())["samples"]
    for sample in samples:
        sample["ground_truth"].pop("noisyprompt", None)
    return [flatten_item(sample, sample["filepath"], sample["ground_truth"].pop("label")) for sample in samples]


def flatten_item(item, image, label):
    item.pop("noisyprompt", None)
    return {"file": image.rpartition("/")[2], "label": label, "item": item}


def read_json_lines(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


FORMATS = {
    "l.csv": (write_delimited, read_delimited),
    "l.tsv": (write_delimited, read_delimited),
    "l.xlsx": (write_workbook, read_workbook),
    "l.json": (write_json, lambda path: json.loads(path.read_bytes())["images"]),
    "l.jsonl": (write_json_lines, read_json_lines),
    "l.parquet": (
        lambda rows, path, _: pandas.DataFrame(rows).astype({"label": "category"}).to_parquet(path),
        lambda path: pandas.read_parquet(path).to_dict("records"),
    ),
    "label_studio.json": (write_label_studio, read_label_studio),
    "labels.json": (write_fiftyone, read_fiftyone),
    "samples.json": (write_fiftyone_samples, read_fiftyone_samples),
    "output.manifest": (write_sagemaker, read_sagemaker),
    "vertex.jsonl": (write_vertex, read_vertex),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FORMATS)
def test_output_differs_from_input_only_in_decided_values(name, seed, tmp_path):
    generator, (write, read) = random.Random(seed), FORMATS[name]
    write_dataset(tmp_path, NAMES)
    rows = [
        {"note": generator.choice(NOTES), "file": file, "size": generator.randrange(10**12), "label": CLASSES[row % 3]}
        for row, file in enumerate(NAMES)
    ]
    write(rows, path := tmp_path / name, generator)

    correct_images(path, unchanged := tmp_path / f"unchanged{path.suffix}")
    assert read(unchanged) == read(path)
    assert path.suffix in (".xlsx", ".parquet") or unchanged.read_bytes() == path.read_bytes()

    labels = {file: generator.choice([*CLASSES, 'new "fish"', None]) for file in generator.sample(NAMES[3:], 5)}
    new_names = generator.choice([{}, {"cat": "dog", "dog": "cat"}, {"cat": "lynx"}, {"sea, lion": "dog"}])
    operation = make_rename(new_names, **dict(zip(CLASSES, NAMES, strict=False)))
    correct_images(path, corrected := tmp_path / f"corrected{path.suffix}", labels, [operation])
    labels = {
        file: label if label in new_names.values() else new_names.get(label, label) for file, label in labels.items()
    }
    expected = [
        row | {"label": labels.get(row["file"], new_names.get(row["label"], row["label"]))} for row in read(path)
    ]
    actual = [{key: row[key] for key in row if key not in ("confirmed", "original_label")} for row in read(corrected)]
    assert [list(row.items()) for row in actual] == [list(row.items()) for row in expected if row["label"]]
    annotations = read_dataset(corrected).annotations
    confirmed = {Path(image).name for image, entries in annotations.items() if entries[-1].confirmed}
    assert confirmed == {file for file, label in labels.items() if label}

"""Write an audit as `issues.csv`, `summary.json` and one self-contained `report.html`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from noisyprompt._internal.files import write_csv, write_json
from noisyprompt.auditing.baseline import BaselineComparison
from noisyprompt.auditing.findings import Audit, LabelFinding
from noisyprompt.auditing.summary import build_summary
from noisyprompt.review.corrections import suggest_output_name
from noisyprompt.review.page_data import build_page_data, get_class_titles
from noisyprompt.review.path_redaction import PathRedactor, redact_name
from noisyprompt.review.report_directory import ISSUES_FILE, REPORT_FILE, SUMMARY_FILE, publish_report

TEMPLATE_DIRECTORY = Path(__file__).parent / "page"
# Limits in the page's overview: on classes and confused pairs, and on annotators and unreadable files.
MAX_SUMMARY_ROWS, MAX_LIST_ROWS = 8, 1_000
# The names and their order are a file format.
ISSUES_COLUMNS: dict[str, Callable[[LabelFinding], object]] = {
    "filepath": lambda finding: finding.filepath,
    "given_label": lambda finding: finding.given_label,
    "predicted_label": lambda finding: finding.predicted_label,
    "label_score": lambda finding: finding.label_score,
    "is_label_issue": lambda finding: finding.is_label_issue,
    "split": lambda finding: finding.split,
    "is_outlier_issue": lambda finding: finding.is_outlier_issue,
    "outlier_score": lambda finding: finding.outlier_score,
    "is_near_duplicate_issue": lambda finding: finding.is_near_duplicate_issue,
    "duplicate_set": lambda finding: finding.duplicate_set,
    "is_leakage_issue": lambda finding: finding.is_leakage_issue,
    "is_confirmed": lambda finding: finding.is_confirmed,
    "is_blank_issue": lambda finding: finding.is_blank_issue,
    "is_dark_issue": lambda finding: finding.is_dark_issue,
    "is_blurry_issue": lambda finding: finding.is_blurry_issue,
}


def write_report(audit: Audit, output_directory: Path, comparison: BaselineComparison | None = None) -> None:
    """Write `audit` and any `comparison` to `output_directory`, replacing the unedited files of an earlier audit."""
    with publish_report(output_directory, audit.dataset) as staging_directory:
        _write_page(audit, staging_directory / REPORT_FILE, output_directory)
        rows = ([get_value(finding) for get_value in ISSUES_COLUMNS.values()] for finding in audit.labels)
        write_csv(staging_directory / ISSUES_FILE, list(ISSUES_COLUMNS), rows)
        write_json(staging_directory / SUMMARY_FILE, build_summary(audit, comparison))


def _write_page(audit: Audit, path: Path, output_directory: Path) -> None:
    redactor = PathRedactor(audit.source)
    page_data, thumbnail_blocks = build_page_data(audit, redactor, output_directory)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "format_number": "{:,}".format,
        "format_percent": "{:.1%}".format,
        "redact_text": redactor.redact_text,
        "redact_email_addresses": redactor.redact_email_addresses,
        "redact_image_path": redactor.redact_image_path,
    }
    page = environment.get_template("report.html").stream(
        audit=audit,
        dataset_name=redact_name(audit.dataset),
        backbone_name="+".join(map(redact_name, audit.backbone.split("+"))),
        evaluated_count=sum(bool(finding.given_label) and not finding.is_outlier_issue for finding in audit.labels),
        class_titles=get_class_titles(audit),
        class_indices={label: index for index, label in enumerate(audit.classes)},
        commands=_format_next_commands(audit.dataset, page_data["dataset"]),
        max_summary_rows=MAX_SUMMARY_ROWS,
        max_list_rows=MAX_LIST_ROWS,
        page_data=page_data,
        thumbnail_blocks=thumbnail_blocks,
    )
    page.dump(str(path), encoding="utf-8", errors="replace")


def _format_next_commands(dataset_name: str, reader_settings: dict[str, Any] | None) -> dict[str, list[str]]:
    """Return each shell command by its description, as segments that the page joins with the time of a save.

    `reader_settings` is the decisions file's record of the options. A path that it omits gets a placeholder.
    """
    dataset_argument = shlex.quote(f"./{redact_name(dataset_name)}" if os.path.isabs(dataset_name) else dataset_name)
    omitted_options = (
        {name for name, value in reader_settings["options"].items() if value is None} if reader_settings else set()
    )
    images = " --images IMAGE_DIRECTORY" if "images" in omitted_options else ""
    test_flag = " --test-data TEST_DATA" if "test_data" in omitted_options else ""
    test_key = test_flag and " DATASET.TEST_DATA TEST_DATA"
    start = f"{dataset_argument} --decisions decisions-"
    output_stem, output_extension = os.path.splitext(suggest_output_name(dataset_name))
    return {
        "Write a corrected copy of your data": [
            f"noisyprompt correct {start}",
            f".json --output {output_stem}-",
            f"{output_extension and shlex.quote(output_extension)}{images}{test_flag}",
        ],
        "Audit again with your decisions": [f"noisyprompt audit {start}", f".json{images}{test_key}"],
        "Train a classifier": [f"noisyprompt train {start}", f".json{images}{test_key}"],
    }

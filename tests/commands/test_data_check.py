"""`noisyprompt data check` on users' data."""

import pytest

from noisyprompt.cli import main
from tests.support.dataset_builders import write_dataset


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat"], "has 1 class(es)"),
        (range(10_001), "has 10,001 class(es)"),
        (["cat", "x1" * 40], "87 tokens, and CLIP's limit is 77"),
    ],
)
def test_check_fails_for_classes_that_audit_rejects(labels, message, tmp_path, capsys):
    write_dataset(tmp_path, "a.jpg", {"l.csv": "".join(f"a.jpg,{label}\n" for label in labels)})
    assert main(["data", "check", str(tmp_path / "l.csv")]) == 1
    output = capsys.readouterr().out
    assert message in output
    assert output.endswith(": 1 fault(s)\n")

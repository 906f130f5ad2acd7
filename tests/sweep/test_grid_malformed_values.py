"""Values that make a parser raise something other than a syntax error."""

import pytest

from noisyprompt._internal.errors import UserError
from noisyprompt.sweep.grid import read_grid


@pytest.mark.parametrize(
    "line",
    ["SEED: '{[]: 1}'", f"SEED: '{'-' * 5000}1'", f"OPTIM.LR: {'9' * 400}", "backbones: ~n50", "seeds: 2024-13-45"],
    ids=["unhashable", "deeply nested", "overflow", "unknown home directory", "invalid date"],
)
def test_read_grid_rejects_malformed_value(line, tmp_path):
    (tmp_path / "grid.yaml").write_text(f"datasets: demo\n{line}")
    with pytest.raises(UserError):
        read_grid(str(tmp_path / "grid.yaml"), tmp_path, {})

"""The statistics of a cell."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from noisyprompt.tables.cells import Cell, run_paired_t_test


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 400)), min_size=2, max_size=12))
def test_cell_statistics_match_scipy_when_paired_by_seed(pairs):
    values, reference_values = np.array(pairs).T / 4
    assume(np.ptp(values) and np.ptp(values - reference_values))
    cell = Cell(dict(enumerate(values.tolist())))
    reference = Cell({99: 0.0} | dict(reversed(list(enumerate(reference_values.tolist())))))
    assert cell.mean + cell.confidence_half_width == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval().high
    )
    assert run_paired_t_test(cell, reference) == pytest.approx(
        (np.mean(values - reference_values), stats.ttest_rel(values, reference_values).pvalue)
    )
    constant = Cell(fixed_mean=36.0, is_constant=True)
    assert run_paired_t_test(cell, constant).p_value == pytest.approx(stats.ttest_1samp(values, 36).pvalue)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("difference", "p_value"), [(0.0, 1.0), (2.5, 0.0)])
def test_run_paired_t_test_handles_zero_variance(difference, p_value):
    cell, reference = Cell({1: 50 + difference, 2: 60 + difference}), Cell({1: 50.0, 2: 60.0})
    assert run_paired_t_test(cell, reference) == (difference, p_value)


def test_cell_statistics_need_two_seeds():
    assert Cell({1: 50.0}).confidence_half_width is None
    assert run_paired_t_test(Cell({1: 50.0, 2: 60.0}), Cell({2: 55.0, 3: 40.0})) is None

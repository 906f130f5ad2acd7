"""The values of one table cell, and their statistics."""

import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# The values of --spread, each with its name in a table's legend.
SPREADS = {"std": "standard deviation", "ci95": "95% confidence interval", "none": ""}


@dataclass
class Cell:
    """One metric of one setting, over seeds."""

    values_by_seed: dict[int, float] = field(default_factory=dict)
    published: float | None = None
    # Footnotes that qualify the value.
    caveats: list[str] = field(default_factory=list)
    # Replaces the mean over seeds: the zero-shot accuracy, or a value that is computed from other cells.
    fixed_mean: float | None = None
    # Whether the value is independent of the seed, as the zero-shot accuracy is.
    is_constant: bool = False

    @property
    def mean(self) -> float | None:
        """The value to print, or None for a cell without a finished run."""
        if self.fixed_mean is not None:
            return self.fixed_mean
        return statistics.fmean(self.values_by_seed.values()) if self.values_by_seed else None

    @property
    def standard_deviation(self) -> float | None:
        """The population standard deviation, as CoOp's parser prints it."""
        return statistics.pstdev(self.values_by_seed.values()) if self.values_by_seed else None

    @property
    def confidence_half_width(self) -> float | None:
        """Half the width of the mean's 95% confidence interval, by Student's t. None for fewer than two seeds."""
        values = list(self.values_by_seed.values())
        if len(values) < 2:
            return None
        from scipy import stats  # Slow to import, and most tables do not need it.

        return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))

    def get_spread(self, spread: str) -> float | None:
        """Return the statistic that `spread`, a key of `SPREADS`, names."""
        if spread == "none":
            return None
        return self.confidence_half_width if spread == "ci95" else self.standard_deviation


class Comparison(NamedTuple):
    """The mean difference between two cells, and its two-sided p-value."""

    difference: float
    p_value: float


def run_paired_t_test(cell: Cell, reference: Cell) -> Comparison | None:
    """Compare `cell` with `reference` on the seeds that both have. Return None for fewer than two such seeds."""
    reference_values = reference.values_by_seed
    if reference.is_constant and reference.fixed_mean is not None:
        reference_values = dict.fromkeys(cell.values_by_seed, reference.fixed_mean)
    differences = [
        value - reference_values[seed] for seed, value in cell.values_by_seed.items() if seed in reference_values
    ]
    if len(differences) < 2:
        return None
    if not any(differences):
        return Comparison(0.0, 1.0)  # SciPy would return NaN.
    from scipy import stats

    # SciPy warns of precision loss when the differences are equal, which is common on small test sets.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return Comparison(statistics.fmean(differences), float(stats.ttest_1samp(differences, 0).pvalue))


def aggregate_cells(cells: Sequence[Cell], average: Callable[[list[float]], float]) -> Cell:
    """Return the `average` of the means of `cells`, as papers compute it. It has a spread only if their seeds match."""
    means = [cell.mean for cell in cells if cell.mean is not None]
    if len(means) < len(cells):
        return Cell()
    aggregate = Cell(fixed_mean=average(means), is_constant=all(cell.is_constant for cell in cells))
    aggregate.caveats = list(dict.fromkeys(caveat for cell in cells for caveat in cell.caveats))
    seeds = cells[0].values_by_seed.keys()
    if all(cell.values_by_seed.keys() == seeds for cell in cells):
        aggregate.values_by_seed = {seed: average([cell.values_by_seed[seed] for cell in cells]) for seed in seeds}
    published = [cell.published for cell in cells if cell.published is not None]
    if len(published) == len(cells):
        aggregate.published = average(published)
    return aggregate

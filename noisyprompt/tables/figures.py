"""Create and save the Matplotlib figures of all plots."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt._internal.files import write_atomically

PANELS_PER_ROW = 4
MAX_PANELS = 200
IMAGE_FORMATS = ("png", "pdf", "svg")


def escape_mathtext(text: str) -> str:
    """Return `text` with its dollar signs escaped, so that Matplotlib does not parse it as mathematics."""
    return text.replace("$", r"\$")


def create_figure(
    titles: Sequence[str], x_label: str, y_label: str, panel_width: float = 4.6
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels: one for each of `titles`, `panel_width` inches wide, with the axis labels."""
    if len(titles) > MAX_PANELS:
        raise UserError(
            f"The plot would have {len(titles)} panels, and the limit is {MAX_PANELS}. Give a subdirectory."
        )
    column_count, row_count = min(len(titles), PANELS_PER_ROW), math.ceil(len(titles) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(panel_width * column_count, 6.4), 4 * row_count), layout="constrained")
    for number, title in enumerate(titles, 1):
        panel = figure.add_subplot(row_count, column_count, number, xlabel=x_label, ylabel=y_label)
        panel.set_title(escape_mathtext(title), fontsize=10, wrap=True)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path`, in the format that the extension names."""
    image_format = path.suffix.lower().lstrip(".")
    if image_format not in IMAGE_FORMATS:
        raise make_unknown_name_error("image format", image_format, IMAGE_FORMATS)
    # Type 42 is TrueType. Publishers reject the default, Type 3.
    with write_atomically(path) as temporary_path, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, format=image_format, dpi=130)

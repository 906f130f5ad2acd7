"""The `demo` dataset: synthetic drawings of ten objects, generated on first use."""

import io
import math
import random
import shutil
from pathlib import Path

from PIL import Image, ImageDraw

from noisyprompt._internal.cache_directory import create_cache_directory, get_cache_directory, write_cache_file
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import write_atomically
from noisyprompt._internal.locks import acquire_lock
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.fewshot import sample_shots
from noisyprompt.data.source import DatasetSource
from noisyprompt.noise.synthetic import add_label_noise
from noisyprompt.readers.user_dataset import read_user_dataset

# Increment the number when the drawings change.
DIRECTORY_NAME = "demo-1"
IMAGES_PER_CLASS = {"train": 24, "test": 50}
IMAGE_SIZE = 224
ELLIPSE_SEGMENTS = 40
EXAMPLE_SHOTS, EXAMPLE_NOISE_RATE = 16, 0.1

# The vertices of a polygon on a canvas from -1 to 1, with y pointing down.
type Outline = list[tuple[float, float]]


def _make_ellipse(
    x: float, y: float, x_radius: float, y_radius: float = 0, start_angle: float = 0, stop_angle: float = 2 * math.pi
) -> Outline:
    """Return an ellipse or its arc around (`x`, `y`). Without `y_radius`, it is a circle."""
    angles = (
        start_angle + (stop_angle - start_angle) * step / ELLIPSE_SEGMENTS for step in range(ELLIPSE_SEGMENTS + 1)
    )
    return [(x + x_radius * math.cos(angle), y + (y_radius or x_radius) * math.sin(angle)) for angle in angles]


def _make_rectangle(left: float, top: float, right: float, bottom: float) -> Outline:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _make_star(point_count: int, inner_radius: float) -> Outline:
    vertices = ((1 if step % 2 == 0 else inner_radius, math.pi * step / point_count) for step in range(2 * point_count))
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in vertices]


# The parts of each object, from back to front.
OUTLINES_BY_CLASS: dict[str, list[Outline]] = {
    "car": [
        [(-0.55, -0.1), (-0.35, -0.5), (0.3, -0.5), (0.55, -0.1)],
        _make_rectangle(-1, -0.1, 1, 0.35),
        _make_ellipse(-0.55, 0.4, 0.22),
        _make_ellipse(0.55, 0.4, 0.22),
    ],
    "fish": [[(0.4, 0), (1, -0.45), (1, 0.45)], _make_ellipse(-0.2, 0, 0.8, 0.42), _make_ellipse(-0.65, -0.1, 0.07)],
    "flower": [
        _make_rectangle(-0.04, 0, 0.04, 1),
        *(
            _make_ellipse(0.4 * math.cos(k * math.pi / 3), 0.4 * math.sin(k * math.pi / 3) - 0.35, 0.23)
            for k in range(6)
        ),
        _make_ellipse(0, -0.35, 0.2),
    ],
    "house": [
        _make_rectangle(-0.7, -0.1, 0.7, 0.9),
        [(-0.9, -0.1), (0, -0.9), (0.9, -0.1)],
        _make_rectangle(-0.15, 0.35, 0.2, 0.9),
    ],
    "mushroom": [
        _make_rectangle(-0.22, 0, 0.22, 0.85),
        _make_ellipse(0, 0, 0.9, 0.8, math.pi, 2 * math.pi),
        _make_ellipse(-0.3, -0.35, 0.13),
    ],
    "sailboat": [
        [(-0.9, 0.5), (0.9, 0.5), (0.55, 0.85), (-0.55, 0.85)],
        [(0.05, -1), (0.75, 0.4), (0.05, 0.4)],
        [(-0.05, -0.7), (-0.6, 0.4), (-0.05, 0.4)],
    ],
    "snowman": [
        _make_ellipse(0, 0.55, 0.45),
        _make_ellipse(0, -0.1, 0.33),
        _make_ellipse(0, -0.58, 0.23),
        _make_rectangle(-0.17, -1, 0.17, -0.75),
    ],
    "sun": [_make_star(12, 0.55), _make_ellipse(0, 0, 0.5)],
    "tree": [
        _make_rectangle(-0.12, 0.5, 0.12, 1),
        [(-0.75, 0.6), (0, -0.5), (0.75, 0.6)],
        [(-0.55, -0.05), (0, -1), (0.55, -0.05)],
    ],
    "umbrella": [
        _make_rectangle(-0.04, -0.1, 0.04, 0.9),
        _make_rectangle(-0.25, 0.82, 0.04, 0.9),
        _make_ellipse(0, -0.1, 1, 0.7, math.pi, 2 * math.pi),
    ],
}


def load_demo() -> Dataset:
    """Return the demo dataset from the cache, generating its images if they are missing."""
    directory = get_cache_directory() / DIRECTORY_NAME
    if not directory.is_dir():
        _generate_dataset(directory)
    return read_user_dataset(DatasetSource(str(directory)))


def write_example(directory: Path) -> tuple[int, int]:
    """Copy demo images with noisy labels into class directories in `directory`. Return the image and error counts."""
    if directory.exists():
        raise UserError(f"{directory} exists. Name a new directory for the example.")
    demo = sample_shots(load_demo(), EXAMPLE_SHOTS, seed=1)
    labels = add_label_noise(
        demo.train.labels, len(demo.class_names), noise_type="sym_global", rate=EXAMPLE_NOISE_RATE, seed=1
    )
    for index, (path, label) in enumerate(zip(demo.train.paths, labels, strict=True)):
        (class_directory := directory / demo.class_names[label]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, class_directory / f"{index:03}{Path(path).suffix}")
    return len(labels), sum(given != true for given, true in zip(labels, demo.train.labels, strict=True))


def _generate_dataset(directory: Path) -> None:
    mode = create_cache_directory(directory.parent)
    with acquire_lock(directory.with_suffix(".lock"), "generating the demo", mode=mode):
        if directory.is_dir():  # Another process generated it while this one waited for the lock.
            return
        generator = random.Random(0)
        with write_atomically(directory, locked=True) as temporary_directory:
            for split_name, image_count in IMAGES_PER_CLASS.items():
                for class_name in OUTLINES_BY_CLASS:
                    create_cache_directory(class_directory := temporary_directory / split_name / class_name)
                    for index in range(image_count):
                        _draw_object(class_name, generator).save(encoded := io.BytesIO(), "PNG")
                        write_cache_file(class_directory / f"{index:02}.png", encoded.getvalue())


def _draw_object(class_name: str, generator: random.Random) -> Image.Image:
    """Return a drawing of `class_name` with random colors, rotation and scale, among distractor triangles."""

    def sample_color(min_value: int = 0) -> tuple[int, ...]:
        return tuple(generator.randint(min_value, 255) for _ in range(3))

    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), sample_color(120))
    canvas = ImageDraw.Draw(image)

    def draw_distractors(count: int) -> None:
        for _ in range(count):
            x, y = generator.uniform(0, IMAGE_SIZE), generator.uniform(0, IMAGE_SIZE)
            vertices = [(x + generator.uniform(-35, 35), y + generator.uniform(-35, 35)) for _ in range(3)]
            canvas.polygon(vertices, sample_color())

    draw_distractors(8)
    angle = generator.uniform(-0.5, 0.5)
    rotation = complex(math.cos(angle), math.sin(angle))
    x_scale, y_scale = (IMAGE_SIZE * generator.uniform(0.22, 0.4) for _ in range(2))
    x_scale *= generator.choice((-1, 1))
    center = complex(*(IMAGE_SIZE * generator.uniform(0.38, 0.62) for _ in range(2)))
    for outline in OUTLINES_BY_CLASS[class_name]:
        points = [center + rotation * complex(x * x_scale, y * y_scale) for x, y in outline]
        canvas.polygon([(point.real, point.imag) for point in points], sample_color(), "black")
    draw_distractors(3)
    return image

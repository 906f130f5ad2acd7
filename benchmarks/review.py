"""The review page with 10,000 suspects, in headless Chromium."""

import shutil
import statistics
import time

import numpy as np
from timing import print_measurement

from noisyprompt.auditing.findings import Audit, LabelFinding
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.review.report import write_report

# Enough to pass the end of a page of cards, where new ones are created.
KEY_PRESSES = 70
WAIT_FOR_PAINT = "new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"


def build_synthetic_audit(context):
    """Return an audit in which every image of the first half is a label issue."""
    classes = tuple(context.read_class_names("caltech101"))
    class_count, images_per_class = len(classes), 200
    directory = context.write_images("reviewed", classes, {"train": images_per_class})
    findings, probabilities = [], np.zeros((class_count * images_per_class, class_count), np.float32)
    for row in range(len(probabilities)):
        image_index, given_label = divmod(row, class_count)
        is_suspect = row < len(probabilities) // 2
        predicted = (given_label + is_suspect) % class_count
        probabilities[row, predicted] = 0.99
        path = str(directory / "train" / classes[given_label] / f"{image_index}.jpg")
        score = float(probabilities[row, given_label])
        findings.append(LabelFinding(path, classes[given_label], classes[predicted], score, is_suspect, "train"))
    source = Dataset(str(directory), classes, directory, Split())
    return Audit(source, "vit_b32", classes, classes, findings, probabilities, 0.5, (0.45, 0.55))


def measure_review(context):
    """20,000 images of 300 by 200 pixels, half of them suspects."""
    from playwright.sync_api import sync_playwright

    audit, directory = build_synthetic_audit(context), context.reset_output_directory()
    start_time = time.perf_counter()
    write_report(audit, directory)
    print_measurement("writing the report", time.perf_counter() - start_time, "s")
    print_measurement("its size", (directory / "report.html").stat().st_size / 10**6, "MB")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        ).new_page()

        def open_page():
            page.goto((directory / "report.html").as_uri())
            page.wait_for_selector("body[aria-busy=false]")

        def time_action(action):
            start_time = time.perf_counter()
            action()
            page.evaluate(WAIT_FOR_PAINT)
            return time.perf_counter() - start_time

        def time_key_presses(title, key):
            times = [1000 * time_action(lambda: page.keyboard.press(key)) for _ in range(KEY_PRESSES)]
            print_measurement(f"{title}, median", statistics.median(times), "ms", upper_bound=100)
            print_measurement(f"{title}, slowest", max(times), "ms", upper_bound=100)

        print_measurement("opening the page", time_action(open_page), "s", upper_bound=2)
        time_key_presses("a key", "a")
        page.click("#open-bulk")
        print_measurement("taking all other suggestions in bulk", time_action(lambda: page.click("#bulk-apply")), "s")
        print_measurement("opening it with 10,000 decisions", time_action(open_page), "s", upper_bound=2)
        page.click("[data-list=all]")
        time_key_presses("a key with 10,000 decisions", "k")

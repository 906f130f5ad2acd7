"""Drive the review page in a browser."""

from pathlib import Path


def get_labels_by_file_name(dataset):
    return {
        Path(path).name: dataset.class_names[label]
        for split in dataset.splits.values()
        for path, label in zip(split.paths, split.labels, strict=True)
    }


class ReviewTab:
    """A page object for one browser tab."""

    def __init__(self, page):
        self.page = page

    def wait_until_ready(self):
        self.page.wait_for_selector("body[aria-busy=false]")
        return self

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def select_list(self, list_name):
        self.page.click(f"[data-list={list_name}]")

    def click_action(self, file_name, action):
        self.page.click(f"#cards [aria-label^='{file_name}:'] [data-action={action}]")

    def reload_page(self):
        self.page.reload()
        self.wait_until_ready()

    def apply_bulk_action(self):
        self.page.click("#open-bulk")
        self.page.click("#bulk-apply")

    def load_decisions(self, path):
        """Return the status message."""
        self.start_loading(path)
        return self.wait_for_message(path.name)

    def start_loading(self, path):
        self.page.evaluate("document.getElementById('message').textContent = ''")
        self.page.set_input_files("#file", path)

    def wait_for_message(self, text):
        return self.page.locator("#message", has_text=text).inner_text()

    def click_button(self, name, within="body"):
        self.page.locator(within).get_by_role("button", name=name).first.click()

    def choose_class(self, text):
        self.page.fill("#class-search", text)
        self.press_keys("Enter")

    def save_decisions(self, path):
        """Return the saved file: `path`, or the download under its own name if that is a directory."""
        with self.page.expect_download() as download:
            self.page.click("#save")
        path = path / download.value.suggested_filename if path.is_dir() else path
        download.value.save_as(path)
        self.press_keys("Escape")
        return path

    def get_card_states(self, selector=""):
        """Return the displayed decision of each card that matches `selector`, by file name."""
        script = "cards => cards.map(card => card.getAttribute('aria-label').split(': '))"
        return dict(self.page.eval_on_selector_all(f"#cards article{selector}", script))

    def get_decisions(self):
        return {file_name: state for file_name, state in self.get_card_states().items() if state != "undecided"}

    def get_current_file(self):
        return next(iter(self.get_card_states("[aria-current=true]")), None)

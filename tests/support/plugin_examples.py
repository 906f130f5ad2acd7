"""The examples of `docs/extending.md`, which the tests run as they are printed."""

import re
from pathlib import Path

from noisyprompt.plugins import load_plugins
from tests.support.files import CHECKOUT

GUIDE = (CHECKOUT / "docs/extending.md").read_text()
# By the name of the trainer that each adds.
EXAMPLE_SOURCES = {
    re.findall(r'add_method\("(\w+)"', source)[0]: source
    for source in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
}
SYMMETRIC_SOURCE = EXAMPLE_SOURCES["SCE"]
# The examples of the manual of 0.3.0.
STORED_PLUGINS_DIRECTORY = CHECKOUT / "tests/stored/plugins"
BETTER_HALF_SOURCE = (STORED_PLUGINS_DIRECTORY / "better_half.py").read_text()
(GRID_YAML,) = re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)
# The first lines of the tests' own plugins.
PLUGIN_IMPORTS = "from dataclasses import dataclass\nfrom noisyprompt.plugins import *\n"


def load_example(name):
    """Write the example that adds the trainer `name` into the working directory, and load it. Use `reset_plugins`."""
    path = Path(f"example_{name.lower()}.py")
    path.write_text(EXAMPLE_SOURCES[name])
    load_plugins([str(path)])

"""Each example of `docs/extending.md` trains, repeats, resumes and reloads."""

import ast
import re

import numpy as np
import pytest
import torch

import noisyprompt
from tests.support.plugin_examples import EXAMPLE_SOURCES, GUIDE, load_example
from tests.support.runs import create_tiny_run, have_equal_parameters, train_tiny_run, train_until_epoch


@pytest.mark.parametrize("name", EXAMPLE_SOURCES)
def test_example_trains_repeats_resumes_and_reloads(name, color_dataset, weight_files):
    load_example(name)
    arguments, settings = (name, color_dataset, weight_files["vit"]), {"OPTIM.MAX_EPOCH": 2, "OPTIM.WARMUP_EPOCH": 0}
    run = create_tiny_run(*arguments, "first", settings)
    initial_state = {key: tensor.clone() for key, tensor in run.model.state_dict().items()}
    run.train()
    assert not [key for key, tensor in run.model.state_dict().items() if torch.equal(tensor, initial_state[key])]

    torch.rand(1), np.random.rand()  # The caller's generators must not matter.
    train_until_epoch(create_tiny_run(*arguments, "second", settings), 1)
    resumed = train_tiny_run(*arguments, "second", settings)
    assert resumed.start_epoch == 1
    assert have_equal_parameters(resumed, run)
    assert resumed.result["epochs"] == run.result["epochs"]

    test_split, classifier = run.task.dataset.test, noisyprompt.load("first")
    probabilities = classifier.predict_proba(test_split.paths)
    expected = run.predictor().predict(run.dataset.get_samples(test_split.paths)).probabilities
    np.testing.assert_array_equal(probabilities, expected)
    assert 100 * np.mean(probabilities.argmax(1) == test_split.labels) == pytest.approx(run.result["accuracy"])


@pytest.mark.parametrize("name", EXAMPLE_SOURCES)
def test_example_is_short_and_uses_documented_names(name):
    source = EXAMPLE_SOURCES[name]
    assert len(source.splitlines()) < 40
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    interface_objects = r"(self|step|scores|labels|request|verdict|super\(\))(\.model|\.clip|\.output)*"
    used_names = {node.attr for node in attributes if re.fullmatch(interface_objects, ast.unparse(node.value))}
    own_names = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own_names |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    own_names |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    prose = re.sub(r"```.*?```", "", GUIDE, flags=re.DOTALL)
    documented_names = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    assert used_names - own_names - documented_names <= {"_replace"}

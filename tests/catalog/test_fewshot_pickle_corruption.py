"""A corrupt few-shot pickle from CoOp is rejected without a large allocation."""

import pickle
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.fewshot_pickle import read_fewshot_pickle
from noisyprompt.data.dataset import Dataset, Split


def make_dassl_items(*numbers):
    return [SimpleNamespace(_impath=f"/elsewhere/cat/{number}.jpg", _label=0) for number in numbers]


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps({"train": make_dassl_items(1, 1)}),
        pickle.dumps({"train": []}),
        pickle.dumps({"train": make_dassl_items(1), "vam": make_dassl_items(2)}),
        b"\x80\x04}r\x00\x00\x00\x02.",
        b"\x80\x05\x96\x00\x00\x00\x20\x00\x00\x00\x00.",
    ],
    ids=["duplicate", "empty", "key", "memo index", "length"],
)
def test_read_fewshot_pickle_rejects_corrupt_file_in_bounded_memory(content, tmp_path):
    split = Split(tuple(str(Path(f"/data/cat/{number}.jpg")) for number in range(3)), (0, 0, 0))
    dataset, path = Dataset("toy", ("cat",), Path("/data"), split, split), tmp_path / "shot_2-seed_1.pkl"
    path.write_bytes(pickle.dumps({"train": make_dassl_items(2, 0), "val": make_dassl_items(1)}))
    assert read_fewshot_pickle(path, dataset).train == split.select([2, 0])
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=f"{path.name} is corrupt"):
            read_fewshot_pickle(path, dataset)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()

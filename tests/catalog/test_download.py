"""Dataset downloads, from a server on the loopback interface."""

import errno
import hashlib
import http.server
import io
import json
import os
import random
import tarfile
import threading
import zipfile

import pytest

from noisyprompt import UserError
from noisyprompt.catalog import extract, http_download
from noisyprompt.catalog.download import fetch_dataset
from noisyprompt.catalog.loaders import load_benchmark
from noisyprompt.catalog.specs import DatasetResource, DatasetSpec, RemoteFile

MEBIBYTE = 2**20
LARGE_CONTENT = random.Random(0).randbytes(4 * MEBIBYTE)


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    """Answers with the next of `server.scripted_responses`: a status code, or `timeout` or `disconnect` after 1 MiB."""

    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path)
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        # To resume, gdown first requests the whole file, and reads only the headers.
        is_probe = not offset and any(path.stat().st_size for path in server.root.rglob("*.part"))
        response = server.scripted_responses.pop(0) if server.scripted_responses and not is_probe else None
        if not is_probe:
            server.requests.append((self.path, offset))
        if content is None or isinstance(response, int):
            return self.send_error(response or 404)
        offset = offset if server.supports_ranges else 0
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", len(content) - offset)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        if not is_probe:
            self.wfile.write(content[offset : offset + MEBIBYTE if response else None])
        if response == "timeout":
            server.test_ended.wait()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(http_download, "RETRY_DELAY_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.files, server.scripted_responses, server.requests, server.supports_ranges = {}, [], [], True
        server.root, server.test_ended = tmp_path / "root", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.test_ended.set()
        server.shutdown()


@pytest.fixture
def large_spec(server):
    return make_images_spec(serve_content(server, make_tar(make_member("images/a.jpg", LARGE_CONTENT)), "images"))


def serve_content(server, content, *member_paths, checksum=None, size=0):
    server.files[url_path := f"/{len(server.files)}"] = content
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}" if checksum is None else checksum
    return RemoteFile(f"http://127.0.0.1:{server.server_port}{url_path}", member_paths, checksum, size)


def make_member(name, content=b"", **attributes):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(content), **attributes}.items():
        setattr(info, key, value)
    return info, io.BytesIO(content)


def make_tar(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=0) as archive:
        for info, content in members:
            archive.addfile(info, content)
    return buffer.getvalue()


def make_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_spec(*resources):
    return DatasetSpec("toy", "Toy", "toy", "images", 1, resources)


def make_images_spec(*remote_files):
    return make_spec(DatasetResource("images", remote_files))


def list_paths(root):
    """Return the relative paths under `root`, without lock files."""
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.suffix != ".lock")


def assert_large_dataset_installed(root):
    assert list_paths(root) == ["toy", "toy/images", "toy/images/a.jpg"]
    assert (root / "toy/images/a.jpg").read_bytes() == LARGE_CONTENT


def test_download_resumes_after_timeout_disconnect_and_503(server, large_spec, monkeypatch, capsys):
    monkeypatch.setattr(http_download, "READ_TIMEOUT_SECONDS", 1)
    server.scripted_responses = ["timeout", "disconnect", 503]
    fetch_dataset(large_spec, server.root)
    assert_large_dataset_installed(server.root)
    assert [offset / MEBIBYTE for _, offset in server.requests] == [0, 1, 2, 2]
    assert capsys.readouterr().err.count("Size: 4.20MB") == 1


def test_download_resets_attempt_count_on_progress(server, large_spec):
    server.scripted_responses = [503, 429, 502, *["disconnect"] * 4]
    fetch_dataset(large_spec, server.root)
    assert_large_dataset_installed(server.root)


def test_download_stops_after_four_attempts_without_progress(server, large_spec):
    server.scripted_responses = [503] * 9
    with pytest.raises(UserError, match="503"):
        fetch_dataset(large_spec, server.root)
    assert len(server.requests) == 4


def test_download_verifies_checksum_after_reconnecting(server):
    server.scripted_responses = ["disconnect"]
    remote_file = serve_content(server, LARGE_CONTENT, "images", checksum="md5:0")
    with pytest.raises(UserError, match=f"its md5 is {hashlib.md5(LARGE_CONTENT).hexdigest()} instead of 0"):
        fetch_dataset(make_images_spec(remote_file), server.root)


def test_download_resumes_in_next_call(server, large_spec, monkeypatch):
    monkeypatch.setattr(http_download, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(http_download, "RECONNECTS_PER_ATTEMPT", 0)
    server.scripted_responses = ["disconnect"]
    with pytest.raises(UserError, match="The partial download is kept"):
        fetch_dataset(large_spec, server.root)
    fetch_dataset(large_spec, server.root)
    assert_large_dataset_installed(server.root)
    assert [offset for _, offset in server.requests] == [0, MEBIBYTE]


def test_download_restarts_if_server_ignores_ranges(server, large_spec):
    server.supports_ranges, server.scripted_responses = False, ["disconnect"] * 99
    with pytest.raises(UserError, match="Could not fetch"):
        fetch_dataset(large_spec, server.root)
    server.scripted_responses = []
    fetch_dataset(large_spec, server.root)
    assert_large_dataset_installed(server.root)


def test_fetch_dataset_keeps_archive_when_disk_is_full(server, large_spec, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space"):
        patch.setattr(extract, "_extract_members", raise_disk_full)
        fetch_dataset(large_spec, server.root)
    fetch_dataset(large_spec, server.root)
    assert_large_dataset_installed(server.root)
    assert len(server.requests) == 1


def test_download_checks_and_prints_known_size_before_first_request(server, capsys):
    with pytest.raises(UserError, match=r"takes 2\.00EB.*larger disk"):
        fetch_dataset(make_images_spec(serve_content(server, b"", "images", size=10**18)), server.root)
    assert server.requests == []
    server.scripted_responses = [404]
    with pytest.raises(UserError, match="404"):
        fetch_dataset(make_images_spec(serve_content(server, b"", "images", size=5_000_000)), server.root)
    assert "Size: 5.00MB" in capsys.readouterr().err
    assert len(server.requests) == 1


def test_fetch_dataset_falls_back_to_mirror_and_downloads_shared_archive_once(server):
    archive = make_zip({"toy/train/a.jpg": b"a", "toy/test/b.jpg": b"b", "toy/split_fewshot/x.pkl": b""})
    corrupt = serve_content(server, archive, "toy/train", checksum="md5:0")
    mirror = serve_content(server, archive, "toy/train")
    test_resource = DatasetResource("test", (RemoteFile(mirror.url, ("toy/test",)),))
    fetch_dataset(make_spec(DatasetResource("train", (corrupt, mirror)), test_resource), server.root)
    assert list_paths(server.root) == ["toy", "toy/test", "toy/test/b.jpg", "toy/train", "toy/train/a.jpg"]
    assert server.requests == [("/0", 0), ("/1", 0)]


def test_fetch_dataset_extracts_nested_archive_with_default_permissions(server):
    inner = make_tar(make_member("photos", type=tarfile.DIRTYPE, mode=0o500), make_member("photos/a.jpg", mode=0o4700))
    outer = make_zip({"outer/inner.tar.gz": inner})
    split_file = json.dumps({name: [["a.jpg", 0, "a"]] for name in ("train", "val", "test")}).encode()
    spec = make_spec(
        DatasetResource("split_zhou_Toy.json", (serve_content(server, split_file),)),
        DatasetResource("images", (serve_content(server, outer, "outer/inner.tar.gz", "photos"),)),
    )
    original_umask = os.umask(0o022)
    try:
        assert load_benchmark(spec, server.root).test.paths == (f"{server.root}/toy/images/a.jpg",)
    finally:
        os.umask(original_umask)
    modes = {path: (server.root / path).stat().st_mode & 0o7777 for path in list_paths(server.root)}
    assert modes == {"toy": 0o755, "toy/images": 0o755, "toy/images/a.jpg": 0o644, "toy/split_zhou_Toy.json": 0o644}


def test_fetch_dataset_installs_archive_with_links_as_symlinked_dataset_directory(server):
    archive = make_tar(
        make_member("x/data/a", b"a"),
        make_member("x/data/soft", type=tarfile.SYMTYPE, linkname="a"),
        make_member("x/data/hard", type=tarfile.LNKTYPE, linkname="x/data/a"),
    )
    (link_target := server.root.with_name("other disk") / "toy").mkdir(parents=True)
    server.root.mkdir()
    (server.root / "toy").symlink_to(link_target)
    fetch_dataset(make_spec(DatasetResource("", (serve_content(server, archive, "x/data"),))), server.root)
    contents = {path.name: path.read_bytes() for path in link_target.iterdir()}
    assert contents == dict.fromkeys(("a", "soft", "hard"), b"a")


def test_fetch_dataset_keeps_extracted_archive_with_unexpected_layout(server):
    with pytest.raises(UserError, match="it has no images"):
        fetch_dataset(make_images_spec(serve_content(server, make_zip({"photos/a.jpg": b"a"}), "images")), server.root)
    assert [path.read_bytes() for path in server.root.rglob("a.jpg")] == [b"a"]


@pytest.mark.parametrize(
    ("content", "checksum", "member_paths", "message"),
    [
        (make_tar(make_member("images/a.jpg")), "md5:0", ("images",), "its md5 is"),
        (make_tar(make_member("images/a.jpg", LARGE_CONTENT))[:5000], "", ("images",), "cannot be extracted"),
        (make_tar(make_member("../../../../../escaped")), "", ("images",), "outside the destination"),
        (
            make_tar(make_member("up", type=tarfile.SYMTYPE, linkname="../../.."), make_member("up/x")),
            "",
            ("up",),
            "cannot be extracted",
        ),
        (make_tar(make_member("images/pipe", type=tarfile.FIFOTYPE)), "", ("images",), "is a special file"),
        (b"<html>Quota exceeded</html>", "", (), "a web page"),
    ],
    ids=["checksum", "truncated", "path traversal", "symlink", "fifo", "web page"],
)
def test_fetch_dataset_leaves_no_file_after_invalid_download(
    content, checksum, member_paths, message, server, tmp_path
):
    with pytest.raises(UserError, match=message) as raised:
        fetch_dataset(make_images_spec(serve_content(server, content, *member_paths, checksum=checksum)), server.root)
    assert f"{server.root}/toy/images: " in str(raised.value)
    assert "kept" not in str(raised.value)
    assert list_paths(tmp_path) == ["root"]


def test_load_benchmark_fails_without_valid_split_file(server):
    spec = make_spec(DatasetResource("split_zhou_Toy.json", (serve_content(server, b'{"train": ['),)))
    with pytest.raises(UserError, match=r"install manually:\n.*split_zhou_Toy.json: save http"):
        load_benchmark(spec, server.root)
    assert list_paths(server.root) == []

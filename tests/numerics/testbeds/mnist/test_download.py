import gzip
import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from trainability.numerics.testbeds.mnist.download import CACHE_VARIABLE, MIRROR_VARIABLE, downloaded_folder
from trainability.numerics.testbeds.mnist.files import IDX_NAMES, read_images
from trainability.numerics.testbeds.mnist.source import FOLDER_VARIABLE, load_images


@pytest.fixture
def mirror(tmp_path, monkeypatch, idx_files):
    """A server on loopback, whose answers a test may spoil."""
    state = SimpleNamespace(
        files={f"/{name}.gz": gzip.compress(content) for name, content in idx_files.items()},
        checksums={name: hashlib.sha256(content).hexdigest() for name, content in idx_files.items()},
        status=200,
        missing_bytes=0,
        requests=[],
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.send_header("Content-Length", len(state.files[self.path]) + state.missing_bytes)
            self.end_headers()
            self.wfile.write(state.files[self.path])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv(FOLDER_VARIABLE, raising=False)
        yield state
        server.shutdown()


def test_downloads_once_and_repairs_a_damaged_file(mirror, arrays):
    folder = downloaded_folder(mirror.checksums)
    downloaded_folder(mirror.checksums)
    assert len(mirror.requests) == 4
    (folder / IDX_NAMES[3]).write_bytes(b"damaged")
    assert read_images(downloaded_folder(mirror.checksums)).test_labels.tolist() == arrays[3].tolist()
    assert len(mirror.requests) == 5


@pytest.mark.parametrize("fault", ["403", "connection cut", "truncated file", "other contents"])
def test_a_failed_download_says_what_to_do_and_keeps_nothing(mirror, tmp_path, fault):
    first = f"/{IDX_NAMES[0]}.gz"
    mirror.status = 403 if fault == "403" else 200
    mirror.missing_bytes = 100 if fault == "connection cut" else 0
    spoilt = {"truncated file": mirror.files[first][:500], "other contents": gzip.compress(b"other")}
    mirror.files[first] = spoilt.get(fault, mirror.files[first])
    with pytest.raises(OSError, match=r"could not download .*--data-dir"):
        downloaded_folder(mirror.checksums)
    assert not list((tmp_path / "mnist").iterdir())


def test_the_sample_never_stands_in_for_a_failed_download(mirror):
    mirror.status = 403
    with pytest.raises(OSError, match="403"):
        load_images(None, sample_suffices=False)

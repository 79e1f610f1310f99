"""Reading MNIST from files, and downloading it from a server on loopback."""

import gzip
import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest

from trainability.numerics.testbeds.mnist import (
    CACHE_VARIABLE,
    FOLDER_VARIABLE,
    IDX_NAMES,
    KERAS_NAMES,
    MIRROR_VARIABLE,
    downloaded_folder,
    identify,
    load_images,
    read_images,
)


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return [
        rng.integers(most, size=shape, dtype=np.uint8)
        for most, shape in ((256, (12, 28, 28)), (10, (12,)), (256, (5, 28, 28)), (10, (5,)))
    ]


@pytest.fixture
def idx_files(arrays):
    return {
        name: bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        for name, array in zip(IDX_NAMES, arrays, strict=True)
    }


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_holds(images, arrays):
    for got, expected in zip(images, arrays, strict=True):
        assert got.dtype == np.uint8
        np.testing.assert_array_equal(got.ravel(), expected.ravel())
    assert images.train_pixels.shape == (12, 784)


@pytest.mark.parametrize("inside", ["", "raw", "MNIST/raw", "FashionMNIST/raw"])
@pytest.mark.parametrize("packed", [False, True])
def test_idx_layouts(tmp_path, arrays, idx_files, inside, packed):
    files = {f"{name}.gz": gzip.compress(content) for name, content in idx_files.items()} if packed else idx_files
    write(tmp_path / inside, files)
    assert_holds(read_images(tmp_path), arrays)


def test_names_with_a_dot(tmp_path, arrays, idx_files):
    write(tmp_path, {name.replace("-idx", ".idx"): content for name, content in idx_files.items()})
    assert_holds(read_images(tmp_path), arrays)


@pytest.mark.parametrize("named", ["", "mnist.npz"])
def test_keras_archive_has_the_identity_of_the_same_idx_files(tmp_path, arrays, idx_files, named):
    np.savez(tmp_path / "mnist.npz", **{name: a.astype(np.int64) for name, a in zip(KERAS_NAMES, arrays, strict=True)})
    write(tmp_path / "idx", idx_files)
    assert_holds(read_images(tmp_path / named), arrays)
    assert identify(read_images(tmp_path / named)) == identify(read_images(tmp_path / "idx"))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (IDX_NAMES[0], lambda content: content[:-1], "cut short"),
        (IDX_NAMES[0], lambda content: b"<html>Forbidden</html>", "not an IDX file"),
        (IDX_NAMES[1], lambda content: b"", "not an IDX file"),
        (IDX_NAMES[1], lambda content: content[:-1] + b"\x0a", "integers from 0 to 9"),
        (IDX_NAMES[1], lambda content: content[:7] + b"\x0b" + content[8:-1], r"labels of shape \(11,\)"),
    ],
)
def test_damaged_files_are_named(tmp_path, idx_files, name, spoil, message):
    write(tmp_path, idx_files | {name: spoil(idx_files[name])})
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path)


def test_truncated_gzip_and_missing_files(tmp_path, idx_files):
    with pytest.raises(ValueError, match="no such data folder"):
        read_images(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds neither"):
        read_images(tmp_path)
    last = idx_files.pop(IDX_NAMES[3])
    write(tmp_path, idx_files)
    with pytest.raises(ValueError, match=f"lacks {IDX_NAMES[3]}"):
        read_images(tmp_path)
    write(tmp_path, {f"{IDX_NAMES[3]}.gz": gzip.compress(last)[:-9]})
    with pytest.raises(ValueError, match="cut short"):
        read_images(tmp_path)


@pytest.mark.parametrize(
    ("x_train", "message"),
    [(np.full((12, 28, 28), 0.5), "integers from 0 to 255"), (np.array([{}]), r"not an \.npz archive")],
)
def test_scaled_pixels_and_pickles_are_refused(tmp_path, arrays, x_train, message):
    np.savez(tmp_path / "mnist.npz", **dict(zip(KERAS_NAMES, [x_train, *arrays[1:]], strict=True)))
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path)


def test_the_sample_is_balanced_and_a_named_folder_comes_first(tmp_path, monkeypatch, arrays, idx_files):
    monkeypatch.delenv(FOLDER_VARIABLE, raising=False)
    sample = load_images(None, sample_suffices=True)
    assert np.bincount(sample.train_labels).tolist() == [400] * 10
    assert np.bincount(sample.test_labels).tolist() == [100] * 10
    write(tmp_path, idx_files)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    assert_holds(load_images(None, sample_suffices=True), arrays)
    assert identify(read_images(tmp_path))[0] == "the user's 12 training and 5 test images"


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

import gzip

import numpy as np
import pytest

from trainability.numerics.testbeds.mnist.files import IDX_NAMES, KERAS_NAMES, read_images
from trainability.numerics.testbeds.mnist.source import FOLDER_VARIABLE, identify, load_images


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

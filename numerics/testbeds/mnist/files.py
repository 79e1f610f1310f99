"""Reading images from IDX files or a Keras archive."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

CLASSES = 10
IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
KERAS_NAMES = ("x_train", "y_train", "x_test", "y_test")
TORCHVISION_FOLDERS = ("raw", "MNIST/raw", "FashionMNIST/raw")
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_IDX_OF_BYTES = b"\x00\x00\x08"


class Images(NamedTuple):
    """Flattened uint8 images and their classes."""

    train_pixels: NDArray[np.uint8]
    train_labels: NDArray[np.uint8]
    test_pixels: NDArray[np.uint8]
    test_labels: NDArray[np.uint8]


def read_images(place: Path) -> Images:
    """From a Keras archive, or a folder that holds one or holds the four IDX files."""
    if place.is_file():
        return _checked(place, *_read_keras(place))
    if not place.is_dir():
        raise ValueError(f"no such data folder: {place}")
    for folder in (place, *(place / name for name in TORCHVISION_FOLDERS)):
        found = {name: path for name in IDX_NAMES if (path := _idx_file(folder, name))}
        if len(found) == len(IDX_NAMES):
            return _checked(folder, *map(_read_idx, found.values()))
        if (folder / "mnist.npz").is_file():
            return read_images(folder / "mnist.npz")
        if found:
            raise ValueError(f"{folder} lacks {', '.join(name for name in IDX_NAMES if name not in found)}")
    raise ValueError(f"{place} holds neither mnist.npz nor {IDX_NAMES[0]} and its three companions, gzipped or not")


def _idx_file(folder: Path, name: str) -> Path | None:
    # Some archives spell the names with a dot before "idx".
    paths = (folder / (stem + suffix) for stem in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except GZIP_ERRORS as error:
        raise ValueError(f"{path} is cut short or is not gzipped: {error}") from None
    if len(content) < 4 or not content.startswith(_IDX_OF_BYTES):
        raise ValueError(f"{path} is not an IDX file of bytes")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    if len(content) != start + math.prod(shape):
        raise ValueError(
            f"{path} is cut short or damaged: it has {len(content):,} bytes, and its header calls for "
            f"{start + math.prod(shape):,}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _read_keras(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return [archive[name] for name in KERAS_NAMES]
    except (KeyError, ValueError, BadZipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not an .npz archive of {', '.join(KERAS_NAMES)}: {error}") from None


def _checked(place: Path, *arrays: np.ndarray) -> Images:
    train, test = _split(place, "training", *arrays[:2]), _split(place, "test", *arrays[2:])
    if train[0].shape[1] != test[0].shape[1]:
        raise ValueError(f"the training and test images in {place} differ in size")
    return Images(*train, *test)


def _split(place: Path, kind: str, pixels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if pixels.ndim < 2 or not pixels.size or labels.shape not in ((len(pixels),), (len(pixels), 1)):
        raise ValueError(f"{place} has {kind} images of shape {pixels.shape} with labels of shape {labels.shape}")
    for what, values, most in (("pixels", pixels, 255), ("labels", labels, CLASSES - 1)):
        if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > most:
            raise ValueError(f"the {kind} {what} in {place} must be integers from 0 to {most}")
    return pixels.reshape(len(pixels), -1).astype(np.uint8, order="C"), labels.ravel().astype(np.uint8)

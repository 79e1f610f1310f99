"""MNIST and data sets stored like it: from a folder, by download, or from the small bundled sample."""

import gzip
import hashlib
import io
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

SAMPLE = Path(__file__).with_name("mnist_sample.npz")
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
FOLDER_VARIABLE = "TRAINABILITY_MNIST_DIR"
MIRROR_VARIABLE = "TRAINABILITY_MNIST_URL"
CACHE_VARIABLE = "TRAINABILITY_CACHE_DIR"
CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
"""SHA-256 of the unpacked files, since mirrors compress them in different ways."""
IDX_NAMES = tuple(CHECKSUMS)
KERAS_NAMES = ("x_train", "y_train", "x_test", "y_test")
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_KNOWN = {
    "06b0d1f124c4e5fa796686ade41a9b778edacc8622f2195a352ef479ad44fc16": "MNIST",
    "63efe1a4d01a7e49c074c96122173652d80c4d2234735b48e7a0ad0d38e19397": "the bundled sample of MNIST",
}


class Images(NamedTuple):
    """Flattened uint8 images and their classes."""

    train_pixels: NDArray[np.uint8]
    train_labels: NDArray[np.uint8]
    test_pixels: NDArray[np.uint8]
    test_labels: NDArray[np.uint8]


def load_images(data_dir: str | os.PathLike[str] | None, *, sample_suffices: bool) -> Images:
    """From the folder named here or in the environment. Without one, the sample if it suffices, or else a download."""
    if named := data_dir or os.environ.get(FOLDER_VARIABLE):
        return read_images(Path(named).expanduser())
    return read_images(SAMPLE if sample_suffices else downloaded_folder())


def identify(images: Images) -> tuple[str, str]:
    """A name and a SHA-256, both from the contents alone: Fashion-MNIST's files have the same names as MNIST's.

    >>> identify(read_images(SAMPLE))[0]
    'the bundled sample of MNIST'
    """
    digest = hashlib.sha256()
    for array in images:
        digest.update(array.data)
    sizes = f"the user's {len(images.train_labels):,} training and {len(images.test_labels):,} test images"
    return _KNOWN.get(digest.hexdigest(), sizes), digest.hexdigest()


def downloaded_folder(checksums: Mapping[str, str] = CHECKSUMS) -> Path:
    """The folder of the four IDX files in the user's cache. Only those that are missing or damaged are fetched."""
    import pooch

    def fetch_unpacked(url: str, output_file: str, fetcher: object) -> None:
        packed = io.BytesIO()
        pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, packed, fetcher)
        Path(output_file).write_bytes(gzip.decompress(packed.getvalue()))

    mirror = (os.environ.get(MIRROR_VARIABLE) or MIRROR).rstrip("/")
    folder = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("trainability")).expanduser() / "mnist"
    for name, checksum in checksums.items():
        url = f"{mirror}/{name}.gz"
        try:
            pooch.retrieve(url, checksum, fname=name, path=folder, downloader=fetch_unpacked)
        except (OSError, ValueError, *_GZIP_ERRORS) as error:
            raise OSError(
                f"could not download {url} ({error}). Name a folder that holds MNIST with --data-dir or "
                f"{FOLDER_VARIABLE}, or another mirror with {MIRROR_VARIABLE}"
            ) from None
    return folder


def read_images(place: Path) -> Images:
    """From a Keras archive, or from a folder that holds one or holds the four IDX files, as torchvision's does."""
    if place.is_file():
        return _checked(place, _read_keras(place))
    if not place.is_dir():
        raise ValueError(f"no such data folder: {place}")
    for within in ("", "raw", "MNIST/raw", "FashionMNIST/raw"):
        folder = place / within
        found = {name: path for name in IDX_NAMES if (path := _idx_file(folder, name))}
        if len(found) == len(IDX_NAMES):
            return _checked(folder, list(map(_read_idx, found.values())))
        if (archive := folder / "mnist.npz").is_file():
            return read_images(archive)
        if found:
            raise ValueError(f"{folder} lacks {', '.join(name for name in IDX_NAMES if name not in found)}")
    raise ValueError(f"{place} holds neither mnist.npz nor {IDX_NAMES[0]} and its three companions, gzipped or not")


def _idx_file(folder: Path, name: str) -> Path | None:
    # Some archives spell the names with a dot before "idx".
    paths = (folder / (stem + suffix) for stem in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def _read_idx(path: Path) -> np.ndarray:
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if path.suffix == ".gz" else content
    except _GZIP_ERRORS as error:
        raise ValueError(f"{path} is cut short or is not gzipped: {error}") from None
    # The header has two zeros, 8 for unsigned bytes, the number of axes, and then the length of each.
    if len(content) < 4 or not content.startswith(b"\x00\x00\x08"):
        raise ValueError(f"{path} is not an IDX file of bytes")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    if len(content) != (expected := start + math.prod(shape)):
        raise ValueError(
            f"{path} is cut short or damaged: it has {len(content):,} bytes, and its header calls for {expected:,}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _read_keras(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return [archive[name] for name in KERAS_NAMES]
    except (KeyError, ValueError, BadZipFile, *_GZIP_ERRORS) as error:
        raise ValueError(f"{path} is not an .npz archive of {', '.join(KERAS_NAMES)}: {error}") from None


def _checked(place: Path, arrays: list[np.ndarray]) -> Images:
    parts = []
    for kind, (pixels, labels) in ("training", arrays[:2]), ("test", arrays[2:]):
        if pixels.ndim < 2 or not pixels.size or labels.shape not in ((len(pixels),), (len(pixels), 1)):
            raise ValueError(f"{place} has {kind} images of shape {pixels.shape} with labels of shape {labels.shape}")
        for what, values, most in ("pixels", pixels.reshape(len(pixels), -1), 255), ("labels", labels.ravel(), 9):
            if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > most:
                raise ValueError(f"the {kind} {what} in {place} must be integers from 0 to {most}")
            parts.append(values.astype(np.uint8, order="C"))
    images = Images(*parts)
    if images.train_pixels.shape[1] != images.test_pixels.shape[1]:
        raise ValueError(f"the training and test images in {place} differ in size")
    return images

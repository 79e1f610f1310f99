"""Fetching MNIST once, into the user's cache."""

import gzip
import io
import os
from collections.abc import Mapping
from pathlib import Path

import pooch

from .files import GZIP_ERRORS

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MIRROR_VARIABLE, CACHE_VARIABLE = "TRAINABILITY_MNIST_URL", "TRAINABILITY_CACHE_DIR"
CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
"""SHA-256 of the unpacked files, since mirrors compress them in different ways."""


def downloaded_folder(checksums: Mapping[str, str] = CHECKSUMS) -> Path:
    """The folder of the four IDX files. Only those that are missing or damaged are fetched."""
    mirror = (os.environ.get(MIRROR_VARIABLE) or MIRROR).rstrip("/")
    folder = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("trainability")).expanduser() / "mnist"
    for name, checksum in checksums.items():
        url = f"{mirror}/{name}.gz"
        try:
            pooch.retrieve(url, checksum, fname=name, path=folder, downloader=_fetch_unpacked)
        except (OSError, ValueError, *GZIP_ERRORS) as error:
            raise OSError(
                f"could not download {url} ({error}). Name a folder that holds MNIST with --data-dir or "
                f"TRAINABILITY_MNIST_DIR, or another mirror with {MIRROR_VARIABLE}"
            ) from None
    return folder


def _fetch_unpacked(url: str, output_file: str, fetcher: object) -> None:
    packed = io.BytesIO()
    pooch.HTTPDownloader(timeout=30, chunk_size=1 << 16)(url, packed, fetcher)
    Path(output_file).write_bytes(gzip.decompress(packed.getvalue()))

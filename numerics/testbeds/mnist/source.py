"""Which images an experiment gets, and what to call them."""

import hashlib
import os
from pathlib import Path

from .files import Images, read_images

FOLDER_VARIABLE = "TRAINABILITY_MNIST_DIR"
SAMPLE = Path(__file__).with_name("sample.npz")
_KNOWN = {
    "06b0d1f124c4e5fa796686ade41a9b778edacc8622f2195a352ef479ad44fc16": "MNIST",
    "63efe1a4d01a7e49c074c96122173652d80c4d2234735b48e7a0ad0d38e19397": "the bundled sample of MNIST",
}


def load_images(data_dir: str | os.PathLike[str] | None, *, sample_suffices: bool) -> Images:
    """From the folder named here or in the environment. Without one, the sample if it suffices, or else a download."""
    if named := data_dir or os.environ.get(FOLDER_VARIABLE):
        return read_images(Path(named).expanduser())
    if sample_suffices:
        return read_images(SAMPLE)
    from .download import downloaded_folder

    return read_images(downloaded_folder())


def identify(images: Images) -> tuple[str, str]:
    """A name and a SHA-256, both from the contents alone: Fashion-MNIST's files have the same names as MNIST's.

    >>> identify(read_images(SAMPLE))[0]
    'the bundled sample of MNIST'
    """
    digest = hashlib.sha256()
    for array in images:
        digest.update(array.data)
    sizes = f"{len(images.train_labels):,} training and {len(images.test_labels):,} test images"
    return _KNOWN.get(digest.hexdigest(), f"the user's {sizes}"), digest.hexdigest()

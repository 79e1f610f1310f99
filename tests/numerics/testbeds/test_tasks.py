from itertools import islice, pairwise

import numpy as np

from tests.numerics.testbeds.small import small_images, small_setup
from trainability.numerics.testbeds.pmnist import PermutedImages
from trainability.numerics.testbeds.scr import SlowlyChangingRegression
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.paper_checks.study.settings import Settings


def teach_slowly(teacher, bits):
    total = teacher.head[-1, 0]
    for weights, outgoing in zip(teacher.hidden.T, teacher.head[:-1, 0], strict=True):
        total += outgoing * (10 * int(weights @ [*bits, 1]) > 7 * len(weights) - 10 * int(sum(weights < 0)))
    return total


def test_scr_labels_come_from_the_runs_teacher():
    """With 19 bits the threshold is a whole number, which a sum must exceed."""
    for slow_bits in (15, 14):
        source = SlowlyChangingRegression(Settings(slow_bits=slow_bits))
        for table in (source.held_out_task(4, 0).table, next(source.training_tasks([4])).table):
            expected = [teach_slowly(source.teacher(4), bits) for bits in table.inputs]
            assert table.targets[:, 0].tolist() == expected
            assert len(set(expected)) > 1


def test_exactly_one_slow_bit_flips_between_tasks():
    tasks = list(islice(SlowlyChangingRegression(Settings()).training_tasks([0]), 200))
    inputs = [task.table.inputs[task.picks[0]] for task in tasks]
    assert all((examples[:, :15] == examples[0, :15]).all() for examples in inputs)
    flips = np.array([before[0, :15] != after[0, :15] for before, after in pairwise(inputs)])
    assert (flips.sum(axis=1) == 1).all()
    assert flips.any(axis=0).all()
    np.testing.assert_allclose(np.mean(inputs, axis=(0, 1))[15:], 0.5, atol=0.01)


def test_held_out_tasks_differ_by_seed_run_and_task_only():
    def drawn(run, task, **changes):
        return held_out_arrays(small_setup("scr", **changes).stream, run, task)[0].tobytes()

    assert len({drawn(0, 0), drawn(0, 1), drawn(1, 0), drawn(0, 0, seed=1)}) == 4
    assert drawn(0, 0) == drawn(0, 0, remedies=("weight_decay",), widths=(9,), train_lr=1)


def assert_permutes(table, pixels, labels):
    """Whether the table holds all of the images, with their labels, under one permutation other than the identity."""
    found = np.rint(table.inputs * 255).astype(np.uint8)
    ours, theirs = (np.lexsort(np.sort(images, axis=1).T) for images in (found, pixels))
    assert (table.targets.argmax(axis=1)[ours] == labels[theirs]).all()
    assert sorted(map(bytes, found[ours].T)) == sorted(map(bytes, pixels[theirs].T))
    assert (found[ours] != pixels[theirs]).any()


def test_pmnist_trains_on_training_images_and_measures_on_test_images():
    images = small_images()
    source = PermutedImages(Settings(held_out_examples=80, train_examples=250), images)
    first, second = islice(source.training_tasks([0]), 2)
    assert_permutes(source.held_out_task(0, 0).table, images.test_pixels, images.test_labels)
    assert_permutes(first.table, images.train_pixels, images.train_labels)
    assert (first.table.inputs.any(axis=0) != second.table.inputs.any(axis=0)).any()
    assert set(np.bincount(first.picks[0])) == {2, 3}

"""Remedies under DistributedDataParallel. Two processes on gloo are launched once, and play every scene."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.numerics.remedies import replica
from tests.numerics.remedies.cases import each_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, loopback = tmp_path_factory.mktemp("replicas"), "lo0" if sys.platform == "darwin" else "lo"
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | {"GLOO_SOCKET_IFNAME": loopback}}
    processes = [subprocess.Popen([sys.executable, "-m", replica.__name__, rank, folder], **options) for rank in "01"]
    try:
        assert [each.wait(600) for each in processes] == [0, 0]
    finally:
        for each in processes:
            each.kill()
    first, second = (torch.load(folder / f"{rank}.pt", weights_only=True) for rank in "01")
    return {name: (first[name], second[name]) for name in first}


def assert_equal(first, second, tolerance=0.0):
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


@each_of(replica.REMEDIES)
def test_replicas_stay_equal_however_the_remedy_is_attached(results, remedy):
    place = replica.REMEDIES.index(remedy)
    weights, resets = usual = results[f"{place} wrapper"][0]
    for way in replica.ways(remedy):
        for each in results[f"{place} {way}"]:
            assert_equal(each, usual)
    assert bool(sum(resets.values())) == bool(remedy.reads)
    # A new unit is fitted to the first process's batch alone, so only the other remedies have an exact twin.
    if not remedy.reads:
        assert_equal(weights, replica.trained(remedy, None)[0], 1e-7)


def test_replicas_that_acted_apart_before_their_first_step_are_made_equal(results):
    assert_equal(*results["a_task_ends_before_the_first_step"])


def test_the_statistics_are_those_of_all_the_examples(results):
    assert_equal(*results["statistics"])
    assert_equal(results["statistics"][0], replica.statistics(None), 1e-12)
    for seen, of_the_second_process in results["a_layer_that_one_process_skips"]:
        assert_equal(seen["numpy array"][0], of_the_second_process, 1e-12)


def test_one_process_may_save_and_measure_alone(results):
    usual = results[f"{replica.REMEDIES.index(replica.CBP)} module"]
    assert_equal(results["resumed_from_the_first_process"], usual)
    assert_equal(results["the_first_process_works_alone"], usual)


def test_models_with_groups_of_their_own_share_nothing(results):
    assert_equal(results["models_of_their_own"], tuple(map(replica.models_of_their_own, (0, 1))), 1e-12)


def test_sharding_and_uneven_inputs_are_refused(results):
    for said in results["refusals"]:
        assert "sharded weights" in said["sharded"]
        assert "ZeroRedundancyOptimizer" in said["zero"]
        assert "Join" in said["uneven"]


def test_gradients_that_are_averaged_by_hand_take_a_remedy_on_weights_but_no_resets(results):
    assert_equal(*(said["weights_by_hand"] for said in results["refusals"]))
    assert all("averaged by hand" in said["by_hand"] for said in results["refusals"])

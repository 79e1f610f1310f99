from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import trainability as tr
from trainability.numerics.torch_compat import one_thread


def test_only_the_calling_thread_is_limited():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with one_thread(), ThreadPoolExecutor(1) as pool:
            assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (1, 2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def perceptron_problem():
    return torch.nn.Linear(4, 3), (torch.randn(10, 4), torch.arange(10) % 3), "cross_entropy"


def test_losing_a_name_that_only_hides_a_warning_breaks_nothing(monkeypatch):
    problem = perceptron_problem()
    expected = tr.readiness(*problem).to_dict()
    monkeypatch.delattr(torch._C._functorch, "_set_vmap_fallback_warning_enabled")
    assert tr.readiness(*problem).to_dict() == expected


def test_losing_a_name_that_is_needed_gives_an_error_that_names_it(monkeypatch):
    monkeypatch.delattr(torch._C, "_push_on_torch_dispatch_stack")
    with pytest.raises(ImportError, match=r"_push_on_torch_dispatch_stack, which torch .* does not have"):
        tr.readiness(*perceptron_problem())

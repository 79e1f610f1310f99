from concurrent.futures import ThreadPoolExecutor

import torch

from trainability.numerics.runtime.threads import one_thread


def test_only_the_calling_thread_is_limited():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with one_thread(), ThreadPoolExecutor(1) as pool:
            assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (1, 2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)

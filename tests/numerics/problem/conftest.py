from contextlib import ExitStack

import pytest

import trainability as tr


@pytest.fixture
def force():
    """`tr.force`, until the test ends."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(tr.force(**settings))

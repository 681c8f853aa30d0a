import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toy_tasks import TINY, sign_data

import seqrl

UP, DOWN = [1050, 7, 0], [950, 7, 0]


def test_a_second_thread_cannot_change_the_action_of_the_first(sign_run):
    policy = seqrl.load_policy(sign_run)
    actor, alone = policy.actor(), policy.actor()
    inside, tried = threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            inside.set()
            assert tried.wait(60)
            return np.array(UP, dtype)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(actor.act, Slow())
        assert inside.wait(60)
        try:
            with pytest.raises(seqrl.SeqrlError, match="Give each thread its own"):
                actor.act(DOWN)
        finally:
            tried.set()
        np.testing.assert_array_equal(first.result(), alone.act(UP))
    np.testing.assert_array_equal(actor.act(DOWN, 1), alone.act(DOWN, 1))  # threads may take turns


def test_threads_can_make_the_first_actors_of_a_policy_together():
    policy = seqrl.train(sign_data(episodes=3), seqrl.BC(**TINY), steps=5)
    seen = [UP, DOWN]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda x: policy.actor().act(x), seen))
    np.testing.assert_array_equal(together, [policy.actor().act(x) for x in seen])

import threading
from concurrent.futures import ThreadPoolExecutor

from agnostic_loader.basics import forks


def test_a_cached_property_is_computed_once_and_under_no_lock():
    both_inside = threading.Barrier(2, timeout=30)

    class Thing:
        @forks.cached_property
        def place(self):
            return both_inside.wait()

    things = [Thing(), Thing()]
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda thing: thing.place, things))
    assert sorted(places) == [0, 1]
    assert [thing.place for thing in things] == places

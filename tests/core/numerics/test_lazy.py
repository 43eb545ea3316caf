import threading
from concurrent.futures import ThreadPoolExecutor

from core.numerics.lazy import cached_property


def test_instances_work_side_by_side_and_each_once():
    both_started = threading.Barrier(2, timeout=30)

    class Fold:
        @cached_property
        def place(self):
            return both_started.wait()

    folds = Fold(), Fold()
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda fold: fold.place, folds))
    assert sorted(places) == [0, 1] and [fold.place for fold in folds] == places

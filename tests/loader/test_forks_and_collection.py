import pytest
from support import run_python

pytestmark = pytest.mark.slow

PRELUDE = """
    import faulthandler, gc, os, sys, threading, time, warnings
    import agnostic_loader as al
    from support import corpus_of, order

    faulthandler.dump_traceback_later(60, exit=True)
    warnings.filterwarnings("ignore", ".*fork")

    def in_child(work):
        if not (child := os.fork()):
            import signal
            signal.alarm(20)
            work()
            sys.exit(0)  # With all that Python does at exit.
        return child

    def succeeded(child):
        return os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("processes", [False, True])
def test_a_forked_child_goes_on_or_exits_and_leaves_its_parent_alone(tmp_path, processes):
    code = f"""
    if __name__ == "__main__":
        faulthandler.cancel_dump_traceback_later()
        loader = al.Loader(corpus_of(range(1, 41)), al.Batches(4), workers=2, processes={processes})
        expected = [loader.batch(step)["index"].tolist() for step in range(1, 10)]
        next(batches := loader.iterate(1))

        def go_on():
            assert order(batches) == expected

        works = [batches.close, lambda: None] + [go_on] * (not {processes})
        assert all(succeeded(in_child(work)) for work in works)
        assert order(batches) == expected
    """
    run_python(tmp_path, PRELUDE + code)


def test_a_forked_child_never_cleans_up_its_parents_workers(tmp_path):
    """Not even at its exit, where a lock that a worker held at the fork would hang it."""
    code = """
    from agnostic_loader.loader.workers.steps import Steps

    def cancel(steps, cancel=Steps.cancel, own=os.getpid, parent=os.getpid(), end=os._exit):
        return cancel(steps) if own() == parent else end(1)

    faulthandler.cancel_dump_traceback_later()
    Steps.cancel = cancel
    next(batches := al.Loader(corpus_of(range(1, 41)), al.Batches(4), workers=0).iterate(1))
    assert succeeded(in_child(lambda: None)) and succeeded(in_child(batches.close))
    """
    run_python(tmp_path, PRELUDE + code)


def test_a_child_neither_waits_for_nor_keeps_a_lock_of_another_thread(tmp_path):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    from support import write_wav

    faulthandler.cancel_dump_traceback_later()
    write_wav(f"{sys.argv[1]}/a.wav", 900)
    is_indexing, may_finish = threading.Event(), threading.Event()

    class Pausing(ThreadPoolExecutor):
        def submit(self, *arguments):
            is_indexing.set()
            may_finish.wait()
            raise KeyError("no index is written, so the next opening needs the lock")

    opening = ThreadPoolExecutor().submit(al.open, sys.argv[1], executor=Pausing())
    is_indexing.wait()
    reader, writer = os.pipe()
    idle = in_child(lambda: os.read(reader, 1) and os._exit(0))
    opener = in_child(lambda: al.open(sys.argv[1]) and os._exit(0))
    may_finish.set()
    assert isinstance(opening.exception(), KeyError)
    assert succeeded(opener)
    os.write(writer, b"x")
    assert succeeded(idle)

    planner = al.Loader(corpus_of(range(1, 9)), al.Batches(4))
    schedule = planner._run.maker.schedule
    with schedule._epochs._lock:  # As while another thread plans an epoch.
        child = in_child(lambda: planner.steps(5) and os._exit(0))
    assert succeeded(child)
    """
    run_python(tmp_path, PRELUDE + code, tmp_path / "audio")


@pytest.mark.parametrize("thread", ["worker", "transfer"])
def test_an_iterator_that_is_collected_on_its_own_thread_ends_quietly(tmp_path, thread):
    code = f"""
    from agnostic_loader.loader.iterator import BatchIterator

    sys.unraisablehook = threading.excepthook = lambda problem: print(problem)
    is_dropped = threading.Event()

    def collect(thing, step):
        if step > 0:
            is_dropped.wait()
            gc.collect()
        return thing

    corpus, place = corpus_of(range(1, 41)), lambda batch: collect(batch, batch["index"][0])
    if {thread == "worker"}:
        corpus, place = corpus.map(lambda r: collect(r, int(r["id"][1:]))), dict
    gc.disable()
    loader = al.Loader(corpus, al.Batches(1), shuffle=False, workers=2)
    cycle = [BatchIterator(loader._run, None, None, place, 2)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    is_dropped.set()
    while any("prefetch" in t.name or "transfer" in t.name for t in threading.enumerate()):
        time.sleep(0.05)
    """
    assert run_python(tmp_path, PRELUDE + code) == ""


def test_an_exit_waits_for_an_iterator_that_was_collected_on_another_thread(tmp_path):
    """A thread that still frees JAX arrays while Python ends would abort the process."""
    code = """
    from agnostic_loader.loader.workers.handle import Workers

    def elements():
        try:
            yield
        finally:
            time.sleep(0.5)
            print("closed")

    held = [Workers(elements(), lambda: None)]
    next(held[0].elements)
    (thread := threading.Thread(target=held.clear)).start()
    thread.join()
    """
    assert run_python(tmp_path, PRELUDE + code) == "closed\n"

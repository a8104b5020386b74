import threading
from concurrent.futures import ThreadPoolExecutor

from support import run_python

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


def test_a_fork_waits_for_an_import_that_logs_and_adds_a_lock(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import logging, threading, time, __main__\n"
        "from agnostic_loader.basics import forks\n"
        "forks.wait_for(lock := threading.RLock())\n"
        "__main__.begun.set()\n"
        "time.sleep(0.3)\n"
        "with lock: logging.getLogger('slow')\n"
        "ANSWER = 7\n"
    )
    code = """
        import faulthandler, os, signal, threading
        from agnostic_loader.basics.imports import import_late

        faulthandler.dump_traceback_later(60, exit=True)
        begun = threading.Event()
        threading.Thread(target=import_late, args=["slow"]).start()
        begun.wait()
        if not os.fork():
            signal.alarm(30)
            os._exit(import_late("slow").ANSWER)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(tmp_path, code).strip() == "7"

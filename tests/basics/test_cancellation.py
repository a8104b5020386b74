from support import run_python


def test_an_exit_ends_a_workers_wait_for_a_result_that_never_comes(tmp_path):
    code = """
        import concurrent.futures, faulthandler
        from agnostic_loader.basics.cancellation import Cancelled, result_of

        def wait():
            try:
                result_of(concurrent.futures.Future())
            except Cancelled:
                print("cancelled")

        faulthandler.dump_traceback_later(30, exit=True)
        concurrent.futures.ThreadPoolExecutor().submit(wait)
    """
    assert run_python(tmp_path, code) == "cancelled\n"

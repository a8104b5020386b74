"""Ranks that are forked from one process, since torch's frameworks take ten seconds to import."""

import multiprocessing
import os
import runpy
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["accelerate", "lightning", "transformers.trainer_seq2seq"])


def _rank(arguments, variables, output):
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, suffix in (1, ".out"), (2, ".err"):
        os.dup2(os.open(output.with_suffix(suffix), os.O_WRONLY), descriptor)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def run_forked(folder, command, variables):
    """Runs a Python script once with each set of variables, and gives what each run printed."""
    arguments, outputs = list(map(str, command[1:])), []
    for rank in range(len(variables)):
        outputs.append(folder / f"rank-{rank}.out")
        for suffix in ".out", ".err":
            outputs[-1].with_suffix(suffix).write_text("")
    ranks = [
        _context.Process(target=_rank, args=(arguments, *own), daemon=True)
        for own in zip(variables, outputs, strict=True)
    ]
    for rank in ranks:
        rank.start()
    try:
        for rank in ranks:
            rank.join(240)
            if rank.exitcode != 0:
                break
        codes = [rank.exitcode for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    assert set(codes) == {0}, "\n".join(path.with_suffix(".err").read_text() for path in outputs)
    return [path.read_text() for path in outputs]

"""Shows where one worker's time goes on each job, from py-spy's samples of its stack.

A function's share is the time in its own lines, which includes the compiled code that they call.
"""

import argparse
import linecache
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import corpora
from jobs import JOBS, REMOTE, loader_of, server_for

SAMPLED_SECONDS, SAMPLES_A_SECOND = 5, 1000
SMALLEST_SHARE = 0.03
_INNERMOST_FRAME = re.compile(r"([^;\n]+) \(([^;\n]+):(\d+)\) (\d+)$", re.MULTILINE)


def sample(name: str, folder: Path, output: str, *flags: str) -> str:
    """Writes the stacks of a process with `workers=0` to `output`, and gives py-spy's report."""
    command = [sys.executable, __file__, name, "--data", str(folder), "--run-until-ended"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            spy = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(process.pid)]
            spy += [*flags, "--nonblocking", "--format", "raw", "--output", output]
            spy += ["--duration", str(SAMPLED_SECONDS), "--rate", str(SAMPLES_A_SECOND)]
            return subprocess.run(spy, capture_output=True, text=True, check=True).stdout
        finally:
            process.kill()


def gil_share(name: str, folder: Path) -> float:
    report = sample(name, folder, os.devnull, "--gil")
    # A sample fails where the stack changes under it, which only the GIL's holder can do.
    held, failed = re.search(r"Samples: (\d+) Errors: (\d+)", report).groups()
    return (int(held) + int(failed)) / (SAMPLED_SECONDS * SAMPLES_A_SECOND)


def show_profile(name: str, folder: Path) -> None:
    functions = defaultdict[tuple[str, str], Counter[int]](Counter)
    with tempfile.NamedTemporaryFile("r") as stacks:
        sample(name, folder, stacks.name, "--full-filenames")
        for function, file, line, count in _INNERMOST_FRAME.findall(stacks.read()):
            functions[function, file][int(line)] += int(count)
    total = sum(lines.total() for lines in functions.values())
    print(name)
    for (function, file), lines in sorted(functions.items(), key=lambda item: -item[1].total()):
        if lines.total() >= SMALLEST_SHARE * total:
            print(f"  {lines.total() / total:>4.0%}  {function} in {os.path.basename(file)}")
        for line, count in lines.most_common():
            if count >= SMALLEST_SHARE * total:
                print(
                    f"{count / total:>12.0%}  {linecache.getline(file, line).strip()}", flush=True
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS, REMOTE])
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    parser.add_argument("--run-until-ended", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run_until_ended:
        loader = loader_of(arguments.jobs[0], arguments.data, workers=0)
        for number, _ in enumerate(loader.iterate(None)):
            if number == 10:
                print(flush=True)
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs:
            with server_for(name, folder):
                show_profile(name, folder)


if __name__ == "__main__":
    main()

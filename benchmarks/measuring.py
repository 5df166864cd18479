"""Time and memory, measured the same way in every benchmark."""

import subprocess
import sys
import timeit

REGCHECK = (sys.executable, "-m", "regcheck")
# Linux counts a parent's memory in its child's peak, so a small process stands in between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status not in (0, 3))
"""


def show(work, seconds, note=""):
    print(f"{work:56} {seconds:8.3f} s   {note}", flush=True)


def best(work, repeats=2):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def process(*command):
    """Wall seconds, peak gigabytes and standard output of a whole process."""
    printed = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command], text=True)
    output, _, figures = printed.rstrip().rpartition("\n")
    seconds, peak = map(float, figures.split())
    return seconds, peak / 1e9, output

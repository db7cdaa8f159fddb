"""Times fl-ris beside its peers, and prints ratios from this one run.

    FL_RIS_DATA=DIR python benchmarks/run.py [SECTION ...]

DIR holds MNIST and CIFAR-10. The `peers` section installs pfl-research into an environment of its
own, .venv-pfl, and `start` needs the git history. Each peer is timed at one thread and at all, and
its best counts.
"""

import sys

from against_peers import busy, cuda, peers, workloads
from at_scale import features, large, mse, schemes, tables
from threadpoolctl import threadpool_info
from whole_commands import commands, start, sweep

from fl_ris.system.machine import cores

USUAL = (workloads, peers, start, sweep, large, features, commands, schemes, mse, tables, busy)
SECTIONS = {section.__name__: section for section in (*USUAL, cuda)}

if __name__ == "__main__":
    names = sys.argv[1:] or [section.__name__ for section in USUAL]
    if not set(names) <= SECTIONS.keys():
        sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS)}")
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    print(f"{cores()} cores; OpenBLAS kernels: {', '.join(kernels)}\n")
    for name in names:
        SECTIONS[name]()

"""Run a command that trains, and watch its start-up and memory.

python -m benchmarks.footprint train --minutes 5
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil


def summed_pss(process):
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_full_info().pss
    return total


def main(arguments):
    began, first, peak = time.monotonic(), [], 0
    process = psutil.Popen(
        [sys.executable, "-m", "royalelearn", *arguments], stdout=subprocess.PIPE, text=True
    )

    def relay():
        for line in process.stdout:
            if line.startswith("iteration") and not first:
                first.append(time.monotonic() - began)
            print(line, end="", flush=True)

    thread = threading.Thread(target=relay)
    thread.start()
    while thread.is_alive():
        peak = max(peak, summed_pss(process))
        thread.join(1.7)  # reading PSS is not free, and this must not lock step with iterations
    print(f"first iteration after {first[0]:.1f} s, peak summed PSS {peak / 2**30:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Launches kernels in child processes: workers.py METHOD LIBRARY.

METHOD is subprocess or a start method of multiprocessing. With "loader", the parent uses the GPU while
forked children do other work, as with a data loader.
"""

import ctypes
import multiprocessing
import subprocess
import sys

COUNTS = (10, 20, 30)


def launch(library, count):
    assert ctypes.CDLL(library).launch(count) == 0


def main(method, library, count=None):
    if method == "child":
        launch(library, int(count))
    elif method == "subprocess":
        for count in COUNTS:
            subprocess.run([sys.executable, __file__, "child", library, str(count)], check=True)
    elif method == "loader":
        launch(library, 10)
        with multiprocessing.get_context("fork").Pool(4) as pool:
            for total in pool.imap(sum, [range(1000)] * 5):
                assert total == 499_500
                launch(library, 10)
    else:
        context = multiprocessing.get_context(method)
        workers = [context.Process(target=launch, args=(library, count)) for count in COUNTS]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
            assert worker.exitcode == 0


if __name__ == "__main__":
    main(*sys.argv[1:])

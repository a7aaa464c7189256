"""Runs at the start of each Python process in CI and in `make test`.

Importing torch and diffusers makes many objects and little garbage. By default the collector goes
over them again and again, and once more at exit: about a third of the import's time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)

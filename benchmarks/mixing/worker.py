"""A contestant's process: `python -m benchmarks.mixing.worker MODULE PIPE` serves tasks."""

import sys
from importlib import import_module
from multiprocessing.connection import Connection

from benchmarks.mixing.protocol import measure

if __name__ == "__main__":
    module, pipe = import_module(sys.argv[1]), Connection(int(sys.argv[2]))
    pipe.send("ready")
    while task := pipe.recv():
        pipe.send(measure(module.prepare, task, getattr(module, "LAZY", False)))

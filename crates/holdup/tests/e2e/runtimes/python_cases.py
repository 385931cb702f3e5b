"""Programs for holdup to explain. The first argument names one."""

import asyncio
import ctypes
import json
import os
import queue
import sys
import threading
import time
import traceback


def fetch():
    time.sleep(0.05)


def produce(jobs):
    for job in range(8):
        fetch()
        jobs.put(job)


def consume(jobs):
    for _ in range(8):
        jobs.get()


def through_a_queue():
    jobs = queue.Queue()
    threading.Thread(target=produce, args=[jobs]).start()
    consume(jobs)


def crunch():
    while True:
        crunch.rounds += 1


def respond():
    for _ in range(60):
        seen = crunch.rounds
        while crunch.rounds == seen:
            time.sleep(0.001)


def contended():
    crunch.rounds = 0
    threading.Thread(target=crunch, daemon=True).start()
    respond()


def hog():
    time.sleep(0.05)
    # A PyDLL keeps the GIL during its calls.
    ctypes.PyDLL(None).sleep(60)


def hogged():
    threading.Thread(target=hog, daemon=True).start()
    print(flush=True)
    time.sleep(0.1)


def load_settings():
    time.sleep(0.3)


async def serve():
    for tick in range(20):
        await asyncio.sleep(0.01)
        if tick == 10:
            load_settings()


def event_loop():
    asyncio.run(serve())


class Größe:
    def __init__(self, depth):
        # Calls that have run often take other ways through the interpreter.
        if depth is not None:
            sorted([depth], key=lambda depth: next(steps(depth)))


def steps(depth):
    yield 休む(depth)


def 休む(depth):
    for inner in [None] * 50 + [depth - 1] * (depth > 0):
        Größe(inner)
    while True:
        time.sleep(float(sys.argv[2]))


def at_rest():
    thread = threading.Thread(target=休む, args=[2], daemon=True)
    thread.start()
    while True:
        time.sleep(0.05)
        frames = traceback.extract_stack(sys._current_frames()[thread.ident])
        if "time.sleep" in frames[-1].line:
            break
    print(json.dumps([[it.name, it.filename, it.lineno] for it in frames]), flush=True)
    thread.join()


def churn():
    fetch()
    for number in range(300):
        names = {"time": time}
        source = f"def made_{number:03}():\n time.sleep(0.001)"
        exec(compile(source, f"<{number:03}>", "exec"), names)  # noqa: S102
        for _ in range(3):
            names[f"made_{number:03}"]()
        names.clear()


def damaged():
    fetch()
    code_type = ctypes.c_uint64.from_address(id(damaged.__code__) + 8)
    code_type.value = 0xBAD
    time.sleep(0.2)
    os._exit(0)


globals()[sys.argv[1]]()

"""The one stopwatch that times seqrl and its peers."""

import statistics
import time


def median_seconds(call, warmup=3, seconds=4.0, least=8):
    """The median time of `call`, over at least `least` calls and `seconds` seconds."""
    for _ in range(warmup):
        call()
    times = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

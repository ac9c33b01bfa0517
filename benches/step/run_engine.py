"""Prints the median time for each point of Bluesky's plans, on simulated devices: run_engine.py POINTS PLANS"""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

from bluesky import RunEngine
from bluesky.plans import count, scan
from ophyd.sim import det, motor

POINTS, PLANS = map(int, sys.argv[1:])


def point_ms(engine: Callable[[object], object], plan: object) -> float:
    began = time.perf_counter()
    engine(plan)
    return (time.perf_counter() - began) * 1000 / POINTS


if __name__ == "__main__":
    engine = RunEngine({})
    count_ms = median(point_ms(engine, count([det], POINTS)) for _ in range(PLANS))
    scan_ms = median(point_ms(engine, scan([det], motor, 0, 9, POINTS)) for _ in range(PLANS))
    print(json.dumps({"count_ms": count_ms, "scan_ms": scan_ms}))

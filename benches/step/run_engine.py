"""Prints the time for each point of Bluesky's plans, on simulated devices: run_engine.py POINTS"""

import json
import sys
import time
from collections.abc import Callable

from bluesky import RunEngine
from bluesky.plans import count, scan
from ophyd.sim import det, motor

POINTS = int(sys.argv[1])


def point_ms(engine: Callable[[object], object], plan: object) -> float:
    began = time.perf_counter()
    engine(plan)
    return (time.perf_counter() - began) * 1000 / POINTS


if __name__ == "__main__":
    engine = RunEngine({})
    engine(count([det], 20))  # so that no import is timed
    count_ms = point_ms(engine, count([det], POINTS))
    scan_ms = point_ms(engine, scan([det], motor, 0, 9, POINTS))
    print(json.dumps({"count_ms": count_ms, "scan_ms": scan_ms}))

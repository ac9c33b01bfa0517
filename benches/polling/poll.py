"""Polls with pymodbus, a task for each bus, until a read fails: poll.py BAUD UNITS REGISTERS PORT..."""

import asyncio
import itertools
import sys

from pymodbus.client import AsyncModbusSerialClient


async def poll(port: str, baud: int, units: int, registers: int) -> None:
    async with AsyncModbusSerialClient(port, baudrate=baud, retries=0) as client:
        for unit in itertools.cycle(range(1, units + 1)):
            reply = await client.read_holding_registers(0, count=registers, device_id=unit)
            if len(reply.registers) != registers:
                raise RuntimeError(f"unit {unit} on {port} answered {reply}")


async def main() -> None:
    baud, units, registers = map(int, sys.argv[1:4])
    await asyncio.gather(*(poll(port, baud, units, registers) for port in sys.argv[4:]))


if __name__ == "__main__":
    asyncio.run(main())

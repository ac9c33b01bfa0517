"""Reads the furnace rig's three Modbus instruments with pymodbus, as often as the guard does: watch.py PORTS"""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from pymodbus.client import AsyncModbusSerialClient as Client


async def watch(port: str, baud: int, every_s: float, read: Callable[[Client], Awaitable[object]]) -> None:
    async with Client(f"{sys.argv[1]}/{port}", baudrate=baud) as client:
        await read(client)
        print("ready", flush=True)
        while True:
            await asyncio.gather(read(client), asyncio.sleep(every_s))


async def main() -> None:
    await asyncio.gather(
        watch("furnace", 9600, 0.25, lambda client: client.read_holding_registers(0x8002, count=2)),
        watch("relays", 38400, 0.07, lambda client: client.read_coils(0, count=8)),
        watch("analog", 9600, 0.1, lambda client: client.read_input_registers(0, count=4)),
    )


if __name__ == "__main__":
    asyncio.run(main())

"""Imitates a distant link: it relays a port of loopback to an address, with a delay in each direction.

python benchmarks/delay.py PORT HOST:PORT MILLISECONDS
"""

import asyncio
import sys


async def pump(reader, writer):
    loop = asyncio.get_running_loop()
    delay = float(sys.argv[3]) / 1000
    while data := await reader.read(1 << 16):
        loop.call_later(delay, writer.write, data)
    loop.call_later(delay, writer.close)


async def relay(reader, writer):
    try:
        far_reader, far_writer = await asyncio.open_connection(*sys.argv[2].split(":"))
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
    except OSError:
        writer.close()


async def main():
    await (await asyncio.start_server(relay, "127.0.0.1", sys.argv[1])).serve_forever()


asyncio.run(main())

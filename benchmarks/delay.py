"""A link that is far away: delay.py PORT HOST:PORT MILLISECONDS relays loopback's PORT, that much later each way."""

import asyncio
import sys


async def pump(reader, writer):
    loop, delay = asyncio.get_running_loop(), float(sys.argv[3]) / 1000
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

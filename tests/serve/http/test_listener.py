import asyncio
import socket
from contextlib import ExitStack

import pytest
from starlette.responses import Response

from sentinode.web.listener import Listener

CLIENTS = 100


def test_waiting_clients_are_let_in_many_to_a_turn_of_the_loop_and_the_port_closes_at_the_stop():
    turns = 0
    arrivals = []

    def count_turn():
        nonlocal turns
        turns += 1
        asyncio.get_running_loop().call_soon(count_turn)

    async def app(scope, receive, send):
        if not arrivals:
            count_turn()
        arrivals.append(turns)
        if len(arrivals) == CLIENTS:
            listener.stop()
        await Response()(scope, receive, send)

    listener = Listener(app, "127.0.0.1", 0, None, None)
    address = ("127.0.0.1", int(listener.url.rpartition(":")[2]))
    with ExitStack() as clients:
        for _ in range(CLIENTS):
            client = clients.enter_context(socket.create_connection(address))
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        listener.run()
    assert arrivals[-1] < CLIENTS / 10
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)

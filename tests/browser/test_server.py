import socket
from urllib.parse import urlsplit

import psutil
import pytest


def handshake(server, host):
    """The status that our own server gives to a request for the app's socket under this host name."""
    port = urlsplit(server).port
    request = (
        f"GET /_stcore/stream HTTP/1.1\r\nHost: {host}:{port}\r\nOrigin: http://{host}:{port}\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(request.encode())
        return int(connection.recv(100).split()[1])


@pytest.mark.parametrize(("host", "status"), [("localhost", 101), ("127.0.0.1", 101), ("other.example", 403)])
def test_only_local_host_names_are_accepted(server, host, status):
    assert handshake(server, host) == status


def test_it_listens_on_loopback_only(server):
    connections = [connection for child in psutil.Process().children() for connection in child.net_connections()]
    listening = {connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", urlsplit(server).port)}

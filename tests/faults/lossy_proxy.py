"""A loopback relay to Redis that can lose the reply to a checkpoint."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

from bayestream_workers.local.servers import HOST


class LossyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, redis_port):
        super().__init__((HOST, 0), Relay)
        self.redis_port, self.port = redis_port, self.server_address[1]
        self.is_armed = False
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, is_doomed = self.request, False
        with suppress(OSError), socket.create_connection((HOST, self.server.redis_port)) as redis:
            for end in (client, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([client, redis], [], [])[0]:
                    data = source.recv(1 << 20)
                    if source is redis and is_doomed:
                        self.server.is_armed = False
                    if not data or (source is redis and is_doomed):
                        return
                    # Only a checkpoint that counts records names this cell.
                    is_doomed |= source is client and self.server.is_armed and b"\xa7records" in data
                    (redis if source is client else client).sendall(data)

"""Stands between workers and a test's Redis, and loses replies to scripts that have run."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class LossyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, redis_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.redis_port = redis_port
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        #: Given a script call as it was sent, says whether to hang up instead of passing on its reply.
        self.loses = lambda request: False
        self.lost = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, request = self.server, self.request, b""
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.redis_port)) as redis:
            while data := (source := select.select([client, redis], [], [])[0][0]).recv(2**16):
                if source is client:
                    request += data
                    redis.sendall(data)
                elif b"\r\nEVALSHA\r\n" in request and not data.startswith(b"-") and proxy.loses(request):
                    return proxy.lost.append(request)
                else:
                    request = b""
                    client.sendall(data)

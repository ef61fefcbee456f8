"""Stands before Postgres, and passes nothing on from a replication stream once it has started."""

import contextlib
import socket
import threading

from servers import HOST

COPY_BOTH = b"W\0\0\0\x07\0\0\0"


class SilentStreams:
    def __init__(self, upstream_port):
        self.listener, self.upstream_port = socket.create_server((HOST, 0)), upstream_port
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection((HOST, self.upstream_port))
                for ends in [(client, server), (server, client)]:
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def relay(source, sink):
    is_silent = False
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            before, marker, _ = data.partition(COPY_BOTH)
            sink.sendall(b"" if is_silent else before + marker)
            is_silent = is_silent or bool(marker)
        sink.shutdown(socket.SHUT_RDWR)

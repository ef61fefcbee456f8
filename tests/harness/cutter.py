"""Stands before any server, and cuts connections at a chosen moment."""

import contextlib
import select
import socket
import socketserver
import struct
import threading

from harness.loopback import LoopbackServer
from servers import HOST

ADD_PARTITIONS_TO_TRANSACTION, END_TRANSACTION = 24, 26


class Link(socketserver.BaseRequestHandler):
    def handle(self):
        cutter, client = self.server, self.request
        with contextlib.suppress(OSError), socket.create_connection((HOST, cutter.upstream_port)) as upstream:
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            cutter.links.add(self)
            while True:
                for ready in select.select([client, upstream], [], [])[0]:
                    is_reply, data = ready is upstream, ready.recv(1 << 16)
                    if not data or cutter.cuts(self, is_reply):
                        return
                    (client if is_reply else upstream).sendall(self.translate(data, is_reply))

    def translate(self, data, is_reply):
        return data

    def finish(self):
        self.server.links.discard(self)

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


class Cutter(LoopbackServer):
    """`cuts(link, is_reply)` is asked before anything is passed on. If it says so, that is lost, and its link ends."""

    link = Link
    # A link expects hang-ups, so any other error is worth seeing.
    handle_error = socketserver.BaseServer.handle_error

    def __init__(self, upstream_port):
        super().__init__(self.link)
        self.upstream_port, self.links = upstream_port, set()
        self.behave()

    def behave(self):
        self.cuts = lambda link, is_reply: False

    def cut_all(self):
        for link in self.links.copy():
            link.hang_up()

    def close(self):
        super().close()
        self.cut_all()


class RationedLink(Link):
    replied = 0

    def translate(self, data, is_reply):
        if is_reply:
            self.replied += len(data)
        if not is_reply or self.replied < self.server.SMALL:
            return data
        self.server.left -= len(data)
        return data if self.server.left >= 0 else b""


class Rationer(Cutter):
    """Passes about `left` bytes of long replies, and loses the rest in silence. Other conversations go on."""

    link = RationedLink
    SMALL = 1 << 20

    def __init__(self, upstream_port, left):
        super().__init__(upstream_port)
        self.left = left


def sized(data):
    return struct.pack(">i", len(data)) + data


def redirected(reply, cutter):
    """The broker names its own port, and clients must keep coming to the cutter's."""
    theirs, ours = (HOST.encode() + struct.pack(">i", port) for port in (cutter.upstream_port, cutter.port))
    return reply.replace(theirs, ours)


class KafkaLink(Link):
    def setup(self):
        self.unsent, self.ending = {False: b"", True: b""}, None

    def translate(self, data, is_reply):
        data, frames = self.unsent[is_reply] + data, []
        while len(data) >= 4 and len(data) >= (end := 4 + int.from_bytes(data[:4])):
            frames.append(sized(self.reply(data[4:end]) if is_reply else self.note_request(data[4:end])))
            data = data[end:]
        self.unsent[is_reply] = data
        return b"".join(frames)

    def note_request(self, frame):
        api, _, correlation = struct.unpack_from(">hh4s", frame)
        if api == ADD_PARTITIONS_TO_TRANSACTION:
            with self.server.beginning:
                self.server.in_transaction = self
        elif api == END_TRANSACTION:
            self.ending = correlation
        return frame

    def reply(self, frame):
        if frame[:4] == self.ending and self.server.in_transaction is self:
            self.server.in_transaction = None
        return redirected(frame, self.server)


class KafkaCutter(Cutter):
    """Also knows whether a transaction is open. None begins while `beginning` is held."""

    link = KafkaLink

    def __init__(self, upstream_port):
        self.beginning, self.in_transaction = threading.Lock(), None
        super().__init__(upstream_port)

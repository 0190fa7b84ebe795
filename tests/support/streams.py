"""Cameras and web servers on the loopback address, for the length of a test."""

import io
import re
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import av

from support.videos import LOSSLESS, corner_frame

RATE = 50
FRAMES = [corner_frame(index) for index in range(40)]


def transport_stream(frames, form="mpegts", rate=RATE):
    """The bytes that each frame adds, as an encoder that writes to a pipe would send them."""
    file, ends = io.BytesIO(), []
    with av.open(file, "w", format=form, options={"flush_packets": "1"}) as container:
        stream = container.add_stream("libx264rgb", rate, options=LOSSLESS | {"tune": "zerolatency"})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "rgb24"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            ends.append(file.tell())
    whole = file.getvalue()
    return [whole[start:end] for start, end in zip([0, *ends[:-1]], [*ends[:-1], None], strict=True)]


@dataclass
class Stream:
    """An HTTP answer. `then` is close or stall, and `length` is stated by a file and by no camera."""

    pieces: list
    pause: float = 0
    then: str = "close"
    length: int | None = None
    head: str = "200 OK"

    def __call__(self, client):
        client.request_head()
        length = f"Content-Length: {self.length}\r\n" if self.length else ""
        client.wfile.write(f"HTTP/1.0 {self.head}\r\n{length}\r\n".encode())
        for piece in self.pieces:
            client.wfile.write(piece)
            client.server.ended.wait(self.pause)
        if self.then == "stall":
            client.server.ended.wait()


def rtsp_camera(client):
    """Asks for a password, and then sends FRAMES as RTP in the same connection."""
    description = "v=0\r\ns=Camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"
    while head := client.request_head():
        status, more, body = "200 OK", "Session: 1", ""
        if "Authorization" not in head:
            status, more = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"'
        elif head.startswith("DESCRIBE"):
            more, body = f"Content-Length: {len(description)}", description
        elif head.startswith("SETUP"):
            more += "\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
        turn = re.search(r"CSeq: \d+", head)[0]
        client.wfile.write(f"RTSP/1.0 {status}\r\n{turn}\r\n{more}\r\n\r\n{body}".encode())
        if head.startswith("PLAY"):
            pieces = enumerate(transport_stream(FRAMES, "h264"))
            units = [(at, unit) for at, piece in pieces for unit in re.split(b"\0?\0\0\1", piece) if unit]
            for number, (at, unit) in enumerate(units):
                packet = struct.pack(">BBHII", 0x80, 96, number, 1 + at * 90_000 // RATE, 1) + unit
                client.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            return


class _Client(socketserver.StreamRequestHandler):
    def request_head(self):
        lines = []
        while line := self.rfile.readline().strip():
            lines.append(line.decode())
        self.server.requests.append(head := "\n".join(lines))
        return head

    def handle(self):
        with suppress(OSError):
            next(self.server.answers, Stream([], head="503 Unavailable"))(self)


@contextmanager
def serving(*answers):
    """Each connection gets the next answer, and later ones are turned away."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Client) as server:
        server.answers, server.requests, server.ended = iter(answers), [], threading.Event()
        server.host, server.daemon_threads = f"127.0.0.1:{server.server_address[1]}", True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()

"""Takes pieces of blobs from stdin, beside the gRPC stream.

sshd allows each command 2 MiB in flight, which caps one stream on a fast link with some delay. Several of these
run at once. They only store: whatever they miss, and every error, is left to the Upload call that follows.
"""

import os
import struct
import sys
import time

from ranon_agent.blobs import PIECE_BYTES, Incoming
from ranon_agent.home import Home
from ranon_agent.pieces import store_piece

# The blob's hash and size, where this upload of it began, and the piece's offset and length. A length of 0 ends.
HEADER = struct.Struct("<32sQQQI")
FAST = b"<ranon-fast-link>"
_FAST_PIECE_S = 0.25


def main() -> None:
    home, stdin = Home(sys.argv[1]), sys.stdin.buffer
    began, received = None, 0
    while True:
        digest, size, start, offset, length = HEADER.unpack(stdin.read(HEADER.size))
        began = began or time.monotonic()
        data = stdin.read(length)
        if not length or len(data) < length:
            os._exit(1 if length else 0)
        if received < PIECE_BYTES <= received + length and time.monotonic() - began < _FAST_PIECE_S:
            os.write(1, FAST)
        received += length
        if length == size:
            Incoming(home, digest.hex(), size, 0).write(data)
        else:
            store_piece(home, digest.hex(), size, start, offset, data)

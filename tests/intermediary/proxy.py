"""A network between two local ends, which a test can break."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, upstream):
        """`upstream` is `host:port`, or the path of a Unix socket."""
        self.upstream = upstream
        # A connection that carries these bytes delivers them, and breaks before the answer.
        self.break_after = None
        # Of each connection, in each direction.
        self.bytes_per_second = float("inf")
        self._passing = threading.Event()
        self._passing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _close(self._listener)
        self.drop()
        self.restore()

    def drop(self):
        """Closes every connection."""
        while self._sockets:
            _close(self._sockets.pop())

    def silence(self, seconds=None):
        """Nothing passes, and neither end is told."""
        self._passing.clear()
        if seconds:
            threading.Timer(seconds, self.restore).start()

    def restore(self):
        self._passing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = self._connect()
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _connect(self):
        host, _, port = self.upstream.partition(":")
        if port:
            return socket.create_connection((host, int(port)))
        far = socket.socket(socket.AF_UNIX)
        try:
            far.connect(host)
        except OSError:
            far.close()
            raise
        return far

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._passing.wait()
                if self.break_after and self.break_after in data:
                    self.break_after = None
                    _close(source)
                time.sleep(len(data) / self.bytes_per_second)
                sink.sendall(data)
        _close(sink)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()

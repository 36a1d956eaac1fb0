"""A Unix socket in front of a Flux broker's, which counts bytes and suffers faults."""

import contextlib
import select
import socket
import threading

_SUBMIT = b"job-ingest.submit"


class Relay:
    def __init__(self, target, faults=None):
        """`faults` has the two attributes below, if they are not to be this object's own."""
        self.unreachable = self.loses_the_reply_to_a_request = False
        self.bytes = 0  # in both directions
        self._target, self._faults = target, faults or self
        self._closed = threading.Event()
        path = target.parent.parent / "relay"
        self.uri = f"local://{path}"
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join(10)
        self._listener.close()

    def _accept(self):
        while not self._closed.is_set():
            if select.select([self._listener], [], [], 0.05)[0]:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as broker, contextlib.suppress(OSError):
            broker.connect(str(self._target))
            deaf = False
            while not self._closed.is_set():
                ready = select.select([client, broker], [], [], 0.05)[0]
                if self._faults.unreachable:
                    return
                for source in ready:
                    data = source.recv(2**16)
                    self.bytes += len(data)
                    if not data or (deaf and source is broker and _SUBMIT in data):
                        return
                    if source is client:
                        deaf |= self._faults.loses_the_reply_to_a_request and _SUBMIT in data
                        broker.sendall(data)
                    elif not deaf:
                        client.sendall(data)

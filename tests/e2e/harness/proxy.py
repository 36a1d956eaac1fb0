"""A proxy on loopback in front of the real slurmrestd, for TLS and for faults."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy:
    """Set `rule(method, path, forward)` to return (status, body), or None to disconnect."""

    def __init__(self, upstream, tls=None):
        self.rule = self.pass_through
        self.peak = 0  # the most connections that were open at once
        open_now = set()
        proxy, target = self, urlsplit(upstream)

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def setup(self):
                open_now.add(self)
                super().setup()

            def finish(self):
                open_now.discard(self)
                super().finish()

            def relay(self):
                proxy.peak = max(proxy.peak, len(open_now))
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

                method, path, headers = self.command, self.path, dict(self.headers)

                def forward():
                    link = http.client.HTTPConnection(target.hostname, target.port, timeout=30)
                    with contextlib.closing(link):
                        link.request(method, path, body or None, headers)
                        reply = link.getresponse()
                        return reply.status, reply.read()

                if (answer := proxy.rule(method, path, forward)) is None:
                    self.close_connection = True
                    return
                self.send_response(answer[0])
                self.send_header("Content-Length", str(len(answer[1])))
                self.end_headers()
                self.wfile.write(answer[1])

            do_GET = do_POST = do_DELETE = relay  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @staticmethod
    def pass_through(method, path, forward):
        return forward()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

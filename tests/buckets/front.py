"""A server in front of a store, which fails the requests that it is told to."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # or a client waits a second for "100 Continue"

    def answer(self):
        body, front = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        status, headers, content = front.status, [("Content-Length", "0")], b""
        if self.command == "PUT" and front.failing_writes:
            status, front.failing_writes = 503, front.failing_writes - 1
        if not status:
            store = HTTPConnection(front.behind.removeprefix("http://"))
            store.request(self.command, self.path, body, dict(self.headers))
            with store.getresponse() as reply:
                status, content = reply.status, reply.read()
                headers = [each for each in reply.getheaders() if each[0].lower() not in _OF_THE_CONNECTION]
            store.close()
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = answer


_OF_THE_CONNECTION = ("connection", "keep-alive", "transfer-encoding")


class Front(ThreadingHTTPServer):
    def __init__(self, behind=None, status=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.status, self.failing_writes = behind, status, 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

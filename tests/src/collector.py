"""An OTLP receiver on OpenTelemetry's own decoder. It prints each request as a line of JSON.

Usage: collector.py ADDRESS HTTP_PORT GRPC_PORT SETTINGS

SETTINGS is JSON. Its `answers` are given to the first requests, one each, and may have `http`
(a status), `grpc` (a code's name), `retry_after` (seconds) and `rejected` (a number of spans).
With `tls`, a directory, it serves server.pem and wants a client that ca.pem has signed.
"""

import gzip
import json
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from google.protobuf.duration_pb2 import Duration
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

ADDRESS, HTTP_PORT, GRPC_PORT = sys.argv[1:4]
SETTINGS = json.loads(sys.argv[4])
LOCK = threading.Lock()


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    return getattr(value, kind)


def attributes(pairs):
    found = {pair.key: plain(pair.value) for pair in pairs}
    assert len(found) == len(pairs), "a key is given twice"
    return found


def spans(request):
    for group in request.resource_spans:
        for scope in group.scope_spans:
            for span in scope.spans:
                yield {
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex() or None,
                    "start": span.start_time_unix_nano,
                    "end": span.end_time_unix_nano,
                    "error": span.status.message if span.status.code == 2 else None,
                    "attributes": attributes(span.attributes),
                    "events": [attributes(event.attributes) for event in span.events],
                    "resource": attributes(group.resource.attributes),
                }


def take(request, **about):
    """Prints the request, and returns the answer that is due with the response to it."""
    with LOCK:
        answers = SETTINGS.get("answers")
        answer = answers.pop(0) if answers else {}
        is_refused = "http" in answer or "grpc" in answer
        about.update(refused=is_refused, at_ms=int(time.monotonic() * 1000))
        print(json.dumps({**about, "spans": list(spans(request))}), flush=True)
    response = messages.ExportTraceServiceResponse()
    if "rejected" in answer:
        response.partial_success.rejected_spans = answer["rejected"]
        response.partial_success.error_message = "too old"
    return answer, response


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        answer, response = take(
            messages.ExportTraceServiceRequest.FromString(body),
            protocol="http/protobuf",
            path=self.path,
            headers={name.lower(): value for name, value in self.headers.items()},
        )
        body = response.SerializeToString()
        self.send_response(answer.get("http", 200))
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", str(len(body)))
        if "retry_after" in answer:
            self.send_header("retry-after", str(answer["retry_after"]))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def retry_info(seconds):
    """A google.rpc.Status with a RetryInfo. They are too small to be worth another package."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    info = field(1, Duration(seconds=seconds).SerializeToString())
    return field(3, field(1, b"type.googleapis.com/google.rpc.RetryInfo") + field(2, info))


class Grpc(service.TraceServiceServicer):
    def Export(self, request, context):
        headers = dict(context.invocation_metadata())
        answer, response = take(request, protocol="grpc", headers=headers)
        if "retry_after" in answer:
            details = retry_info(answer["retry_after"])
            context.set_trailing_metadata([("grpc-status-details-bin", details)])
        if "grpc" in answer:
            context.abort(grpc.StatusCode[answer["grpc"]], "as the test wants")
        return response


def main():
    # Its own set-up would look the address up in DNS.
    socket.getfqdn = str
    http = ThreadingHTTPServer((ADDRESS, int(HTTP_PORT)), Http)
    rpc = grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(Grpc(), rpc)
    if "tls" in SETTINGS:
        key, chain, authority = (
            Path(SETTINGS["tls"], name) for name in ["server.key", "server.pem", "ca.pem"]
        )
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
        context.load_cert_chain(chain, key)
        context.verify_mode = ssl.CERT_REQUIRED
        http.socket = context.wrap_socket(http.socket, server_side=True)
        credentials = grpc.ssl_server_credentials(
            [(key.read_bytes(), chain.read_bytes())], authority.read_bytes(), True
        )
        rpc.add_secure_port(f"{ADDRESS}:{GRPC_PORT}", credentials)
    else:
        rpc.add_insecure_port(f"{ADDRESS}:{GRPC_PORT}")
    rpc.start()
    print(json.dumps({"type": "start"}), flush=True)
    http.serve_forever()


main()

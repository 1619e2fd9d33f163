"""A stand-in for Cloud Storage's JSON API on loopback. It can neither append nor rename."""

import base64
import contextlib
import email
import hashlib
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "bucket"


@contextlib.contextmanager
def serving():
    """Yields the server, with its `objects`, and the `env` that sends every client to it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.objects, server.uploads, server.unknown = {}, {}, []
    server.lock, server.generations = threading.Lock(), itertools.count(1)
    server.handle_error = lambda *_: None  # clients get killed
    address = f"127.0.0.1:{server.server_port}"
    server.env = {
        "STORAGE_EMULATOR_HOST": f"http://{address}",
        "FSSPEC_GCS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "EPATH_USE_TF": "false",
        "NO_GCE_CHECK": "true",
    } | dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], address)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
    assert not server.unknown


def download(server, prefix, folder):
    for name, (data, _) in server.objects.items():
        if name.startswith(f"{prefix}/") and not name.endswith("/"):
            (file := folder / name.removeprefix(f"{prefix}/")).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_bytes(data)
    return folder


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        with self.server.lock:
            status, content, *headers = self.route(bucket.strip("/"), unquote(name[1:]), body)
        if status >= 400:
            content = {"error": {"code": status, "message": content}}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in [("Content-Length", len(content)), *headers]:
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = answer  # noqa: N815

    def route(self, bucket, name, body):
        if "/b/" in self.path and bucket != NAME:
            return 404, "The specified bucket does not exist."
        if self.path.startswith("/upload/"):
            return self.upload(body)
        if self.command == "GET" and bucket and not name:
            return 200, self.listing() if "/o" in self.path else {"name": NAME}
        if self.command not in ("GET", "DELETE") or not bucket:
            self.server.unknown.append(f"{self.command} {self.path}")
            return 400, "Not offered."
        data, generation = self.server.objects.get(name, (None, 0))
        if data is None:
            return 404, "No such object."
        if self.stale(name):
            return 412, "Precondition failed."
        if self.query.get("ifGenerationNotMatch") == str(generation):
            return 304, b""
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b""
        if self.query.get("alt") != "media":
            return 200, self.describe(name)
        version = ("x-goog-generation", generation)
        if "Range" not in self.headers:
            return 200, data, version
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(data) - int(last), 0)
        if not (piece := data[start : int(last) + 1 if first and last else None]):
            return 416, "Out of range."
        return (
            206,
            piece,
            version,
            ("Content-Range", f"bytes {start}-{start + len(piece) - 1}/{len(data)}"),
        )

    def upload(self, body):
        kind, name, uploads = (
            self.query.get("uploadType"),
            self.query.get("name"),
            self.server.uploads,
        )
        if "upload_id" in self.query:
            name, pieces = uploads[self.query["upload_id"]]
            pieces += body
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", ("Range", f"bytes=0-{len(pieces) - 1}")
            body = bytes(uploads.pop(self.query["upload_id"])[1])
        elif kind == "resumable":
            uploads[number := str(next(self.server.generations))] = (
                name or json.loads(body)["name"],
                bytearray(),
            )
            place = f"http://{self.headers['Host']}/upload/storage/v1/b/{NAME}/o?upload_id={number}"
            return 200, b"", ("Location", place)
        elif kind == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
            about, content = email.message_from_bytes(head + body).get_payload()
            name, body = json.loads(about.get_payload())["name"], content.get_payload(decode=True)
        if self.stale(name):
            return 412, "Precondition failed."
        self.server.objects[name] = body, next(self.server.generations)
        return 200, self.describe(name)

    def stale(self, name):
        generation = str(self.server.objects.get(name, (None, 0))[1])
        return self.query.get("ifGenerationMatch", generation) != generation

    def listing(self):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        start, end = self.query.get("startOffset", ""), self.query.get("endOffset", "\U0010ffff")
        for name in sorted(self.server.objects):
            if name.startswith(prefix) and start <= name < end:
                head, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and self.query.get("delimiter"):
                    folders.add(f"{prefix}{head}/")
                else:
                    items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def describe(self, name):
        data, generation = self.server.objects[name]
        return {
            "kind": "storage#object",
            "bucket": NAME,
            "name": name,
            "size": str(len(data)),
            "generation": str(generation),
            "md5Hash": base64.b64encode(hashlib.md5(data).digest()).decode(),
            "updated": "2026-01-01T00:00:00.000Z",
            "timeCreated": "2026-01-01T00:00:00.000Z",
        }

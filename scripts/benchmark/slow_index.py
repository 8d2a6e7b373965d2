"""A local package index that answers as PyPI does, with cache headers and metadata files, but 50 ms late.

    python slow_index.py FOLDER

It prints its URL, and serves until its standard input closes. The first time that a page or a file is asked
for, it is copied from the default index into FOLDER, so that later timings depend on no other server.
"""

import gzip
import hashlib
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lora_env.distributions.metadata import wheel_metadata_text
from lora_env.errors import LoraEnvError
from lora_env.files import write_atomically
from lora_env.index.cache import Cache
from lora_env.index.client import Index
from lora_env.index.http import Http
from lora_env.index.location import default_index_url

LATENCY = 0.05
JSON = "application/vnd.pypi.simple.v1+json"
FOLDER = Path(sys.argv[1])
UPSTREAM = Index(default_index_url, Http(), Cache(FOLDER))


def fetch(path: str, span: str) -> bytes:
    """Return the body to serve for a project's page, a file or a wheel's metadata, from the default index.

    If `span` is a Range header, the body is that part of the file, after a line with its Content-Range.
    """
    kind, project, *name = path.strip("/").split("/")
    if kind == "simple":
        url = f"{UPSTREAM.url}{project}/"
        page = json.loads(UPSTREAM.http.get(url, lambda response: response.read(), {"Accept": JSON}))
        for file in page["files"]:
            file["url"] = f"/files/{project}/{file['filename']}"
            file["core-metadata"] = file["filename"].endswith(".whl")
            file.pop("data-dist-info-metadata", None)
        return gzip.compress(json.dumps(page).encode())
    file = next(file for file in UPSTREAM.files(project) if file.name == name[0].removesuffix(".metadata"))
    if name[0].endswith(".metadata"):
        with UPSTREAM.open_wheel(file) as wheel:
            return wheel_metadata_text(wheel).encode()
    if not span:
        return UPSTREAM.http.get(file.url, lambda response: response.read())
    return UPSTREAM.http.get(
        file.url, lambda part: f"{part.headers['Content-Range']}\n".encode() + part.read(), {"Range": span}
    )


class Handler(BaseHTTPRequestHandler):
    """Answers each request from the copy in the folder, after the delay."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        span = self.headers.get("Range", "") if self.path.endswith(".whl") else ""
        kept = FOLDER / hashlib.sha256((self.path + span).encode()).hexdigest()
        try:
            if not kept.exists():
                write_atomically(kept, fetch(self.path, span))
        except (LoraEnvError, StopIteration):
            self.send_error(404)
            return
        body, is_page = kept.read_bytes(), self.path.startswith("/simple/")
        self.send_response(206 if span else 200)
        if span:
            content_range, _, body = body.partition(b"\n")
            self.send_header("Content-Range", content_range.decode())
        self.send_header("Content-Type", JSON if is_page else "application/octet-stream")
        self.send_header("Cache-Control", f"max-age={600 if is_page else 365000000}, public")
        self.send_header("Content-Length", str(len(body)))
        if is_page:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments: object) -> None:
        """Ignore broken connections: a resolver that has finished hangs up on the requests it made ahead."""


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}/simple", flush=True)
    sys.stdin.read()

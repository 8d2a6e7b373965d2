"""A local index that answers as PyPI does, 50 ms late. It copies from the default index what it is asked for.

python slow_index.py FOLDER     prints its URL, and serves until its standard input closes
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


def fetch(path: str) -> bytes:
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
    return UPSTREAM.http.get(file.url, lambda response: response.read())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        kept = FOLDER / hashlib.sha256(self.path.encode()).hexdigest()
        try:
            if not kept.exists():
                write_atomically(kept, fetch(self.path))
        except (LoraEnvError, StopIteration):
            self.send_error(404)
            return
        body, is_page = kept.read_bytes(), self.path.startswith("/simple/")
        self.send_response(200)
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
        """A client that has its answer hangs up on what it asked for in advance."""


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}/simple", flush=True)
    sys.stdin.read()

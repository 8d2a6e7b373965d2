"""The HTTP client that the threads share."""

import socket

import pytest
from pytest_httpserver import HTTPServer

from lora_env.errors import OutsideError
from lora_env.index.http import Http


def test_closing_lets_a_request_finish_and_refuses_the_next():
    http, look_up, body = Http(), socket.getaddrinfo, bytes(1 << 20)

    def close_then_read(response):
        http.close()
        return response.read()

    with HTTPServer(host="127.0.0.1") as server:
        server.expect_request("/file").respond_with_data(body)
        assert http.get(server.url_for("/file"), close_then_read) == body
        with pytest.raises(OutsideError):
            http.get(server.url_for("/file"), close_then_read)
        assert len(server.log) == 1
    assert socket.getaddrinfo is look_up

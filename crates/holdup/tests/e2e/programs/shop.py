"""A threaded HTTP server and a client for several servers, each with a common and a rare request."""

import json
import socket
import ssl
import struct
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from multiprocessing import Pool

CONNECTIONS, ROUNDS, ONE_IN = 2, 330, 100


def common_cost():
    time.sleep(0.002)


def rare_cost():
    time.sleep(0.15)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        common_cost()
        if self.path == "/rare":
            rare_cost()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone")


def exchange(connection, request, ending):
    connection.sendall(request)
    reply = b""
    while not reply.endswith(ending):
        more = connection.recv(4096)
        assert more, reply
        reply += more


def postgres_query(text):
    return b"Q" + struct.pack("!I", len(text) + 5) + text + b"\0", b"Z\0\0\0\5I"


def http_get(path):
    return b"GET " + path + b" HTTP/1.1\r\nHost: shop\r\n\r\n", b"done"


# For each protocol: the common request and the rare one, each with the end of its reply.
REQUESTS = {
    "http": (http_get(b"/common"), http_get(b"/rare")),
    "redis": ((b"EVAL \"for i = 1, 400000 do end\" 0\r\n", b"\r\n"), (b"DEBUG SLEEP 0.15\r\n", b"\r\n")),
    "postgres": (
        postgres_query(b"select count(*) from generate_series(1, 15000)"),
        postgres_query(b"select pg_sleep(0.15)"),
    ),
}


def waited_for_cpu():
    with open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1])


def converse(protocol, address, place):
    """Gives each request's length, without and with the time in which the client itself had no CPU."""
    lengths = []
    if address.isdigit():
        connection = socket.create_connection(("127.0.0.1", int(address)))
    else:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
    if protocol == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection, protocol = context.wrap_socket(connection), "http"
    if protocol == "postgres":
        login = b"user\0shop\0database\0postgres\0\0"
        exchange(connection, struct.pack("!II", len(login) + 8, 3 << 16) + login, b"Z\0\0\0\5I")
    for number in range(ROUNDS):
        request = REQUESTS[protocol][number % ONE_IN == 40 + 30 * place]
        waited, began = waited_for_cpu(), time.monotonic_ns()
        exchange(connection, *request)
        length = time.monotonic_ns() - began
        lengths.append((max(0, length - (waited_for_cpu() - waited)), length))
    connection.close()
    return lengths


if sys.argv[1] == "serve":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    # Threads would wait for each other's GIL.
    with Pool(CONNECTIONS) as pool:
        clients = pool.starmap(converse, [(*sys.argv[1:3], place) for place in range(CONNECTIONS)])
    least, most = (sorted(lengths, reverse=True) for lengths in zip(*chain(*clients)))
    with open(sys.argv[3], "w") as file:
        json.dump(list(zip(least, most)), file)

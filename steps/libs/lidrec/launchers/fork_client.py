"""`python -IS fork_client.py SCRIPT ARGUMENT...` runs a Python script as a fork of the fork server.

The client sends its standard streams, working directory and environment, and exits with the fork's exit code.
Killing it kills the fork. If the server has exited, the script runs in a new interpreter.
Every job starts this file, so it imports as little as possible: `socket` would double its start-up time.
"""

import _socket
import marshal
import os
import struct
import sys

SOCKET_ENV_VAR = "LIDREC_FORK_SERVER_FD"  # the descriptor of a socket that only the server's users inherit
STANDARD_DESCRIPTORS = (0, 1, 2)
PYTHON_ARGUMENTS = ["-IS", __file__]


def _run_on_server(command: list[str]) -> bytes:
    """Return the fork's exit code as one byte, or nothing if its supervisor was killed."""
    server_socket = _socket.socket(fileno=int(os.environ.pop(SOCKET_ENV_VAR)))
    local_socket, remote_socket = _socket.socketpair()
    descriptors = struct.pack("4i", remote_socket.fileno(), *STANDARD_DESCRIPTORS)
    server_socket.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    remote_socket.close()
    local_socket.sendall(marshal.dumps((list(map(os.fsencode, command)), os.getcwdb(), dict(os.environb))))
    return local_socket.recv(1)


def main(command: list[str]) -> None:
    try:
        response = _run_on_server(command)
    except OSError:
        os.execv(sys.executable, [sys.executable, "-u", *command])
    if not response:
        sys.exit("The process that supervised this job was killed.")
    os._exit(response[0])


if __name__ == "__main__":
    main(sys.argv[1:])

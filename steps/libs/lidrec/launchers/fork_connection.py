"""Starts and stops a fork server, from a process that launches its clients."""

import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from lidrec.launchers.fork_client import SOCKET_ENV_VAR
from lidrec.utils.files import wait_until

SERVER_ARGUMENTS = ["-P", "-m", "lidrec.launchers.fork_server"]  # for Python
_EXIT_TIMEOUT_SECONDS = 10


class ForkServerConnection:
    """`command` runs Python with SERVER_ARGUMENTS. A client inherits `descriptor` through SOCKET_ENV_VAR."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self._socket, server_socket = socket.socketpair()
        self.descriptor = self._socket.fileno()
        with server_socket:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {SOCKET_ENV_VAR: str(server_socket.fileno())},
                pass_fds=[server_socket.fileno()],
            )

    def close(self) -> None:
        """Wait for the server, which exits when every client has closed the socket."""
        self._socket.close()
        wait_until(lambda: self._process.poll() is not None, _EXIT_TIMEOUT_SECONDS)

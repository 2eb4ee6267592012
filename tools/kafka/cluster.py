"""Run a real KRaft cluster on loopback.

with Cluster(tmp_path) as cluster:
    Producer({"bootstrap.servers": cluster.bootstrap_servers})
    cluster.kill()
    cluster.start()
"""

import base64
import contextlib
import socket
import time
import uuid
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Self

from .jvm import CONSUMER_GROUPS, run_tool
from .node import HOST, Node, server_command

_START_TIMEOUT_S = 120.0


class Cluster:
    """Nodes that keep their files under `directory`, which outlives them.

    `settings` are broker settings by Kafka's names, and override the defaults here. Every node
    votes, so a majority must run. Turn `quick_start` off when timing the brokers.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        nodes: int = 1,
        *,
        settings: Mapping[str, object] | None = None,
        heap_mb: int = 384,
        quick_start: bool = True,
    ) -> None:
        if nodes < 1:
            raise ValueError(f"a cluster needs at least one node, not {nodes}")
        self.directory = Path(directory).absolute()
        self._settings = {**_defaults(nodes), **(settings or {})}
        self._configured = False
        ports = _free_ports(2 * nodes)
        self._controllers = {i + 1: f"{HOST}:{ports[nodes + i]}" for i in range(nodes)}
        command = server_command(heap_mb, quick_start)
        self.nodes = [
            Node(i, self.directory / f"node-{i}", ports[i - 1], command) for i in self._controllers
        ]

    @property
    def bootstrap_servers(self) -> str:
        """The addresses for a client. They stay the same across restarts."""
        return ",".join(node.address for node in self.nodes)

    @property
    def url(self) -> str:
        """The location to give to `pylog.open`."""
        return f"kafka://{self.bootstrap_servers}"

    def start(self, *nodes: Node) -> None:
        """Start these nodes, or all, on their directories, and wait until they serve clients."""
        if not self._configured:
            self._configure()
        starting = nodes or self.nodes
        for node in starting:
            node.launch()
        deadline = time.monotonic() + _START_TIMEOUT_S
        while waiting := [node for node in starting if not node.is_ready()]:
            if time.monotonic() > deadline:
                raise waiting[0].error("did not start in time")
            time.sleep(0.05)

    def stop(self) -> None:
        """Stop every node cleanly."""
        with contextlib.ExitStack() as stack:
            for node in self.nodes:
                stack.callback(node.stop)

    def kill(self) -> None:
        """End every node as `kill -9` does."""
        for node in self.nodes:
            node.kill()

    def consumer_groups(self, *args: str) -> str:
        """Run Kafka's consumer-groups tool against this cluster and return what it prints."""
        return run_tool(CONSUMER_GROUPS, "--bootstrap-server", self.bootstrap_servers, *args).stdout

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            self.stop()
        finally:
            self.kill()

    def _configure(self) -> None:
        # Derived from the path, so that a new Cluster can take over an old one's directory.
        identity = uuid.uuid5(uuid.NAMESPACE_URL, self.directory.as_uri())
        cluster_id = base64.urlsafe_b64encode(b"k" + identity.bytes[1:]).decode().rstrip("=")
        voters = ",".join(f"{i}@{address}" for i, address in self._controllers.items())
        for node in self.nodes:
            clients = f"PLAINTEXT://{node.address}"
            network = {
                "controller.quorum.voters": voters,
                "listeners": f"{clients},CONTROLLER://{self._controllers[node.id]}",
                "advertised.listeners": clients,
            }
            node.configure({**self._settings, **network}, cluster_id)
        self._configured = True


def _defaults(nodes: int) -> dict[str, object]:
    copies = min(nodes, 3)
    return {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "offsets.topic.replication.factor": copies,
        "transaction.state.log.replication.factor": copies,
        "transaction.state.log.min.isr": copies // 2 + 1,
        # Fifty partitions each would make the first commit and the first transaction slow.
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.num.partitions": 3,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
        # Handing partitions over needs a quorum, for which the last node to stop would wait in
        # vain. Logs are closed cleanly all the same.
        "controlled.shutdown.enable": False,
        # A node that has gone can register again, and its partitions move, only after this long.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 300,
    }


def _free_ports(count: int) -> list[int]:
    # All are held until the last is chosen, so that none is handed out twice.
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]

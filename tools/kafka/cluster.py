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
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Self

from .jvm import CONSUMER_GROUPS, run_tool
from .node import HOST, Node, server_command

_START_TIMEOUT_S = 120.0


class Cluster:
    """Nodes that keep their files under `directory`, which outlives them.

    `settings` are broker settings by Kafka's names, and override the defaults here. Every node
    votes, so a majority must run. Each of `protocols`, such as "SASL_SSL", gets a listener of that
    name beside the plain one, at `url_for(protocol)`. Turn `quick_start` off to time the brokers.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        nodes: int = 1,
        *,
        settings: Mapping[str, object] | None = None,
        protocols: Sequence[str] = (),
        heap_mb: int = 384,
        quick_start: bool = True,
    ) -> None:
        if nodes < 1:
            raise ValueError(f"a cluster needs at least one node, not {nodes}")
        self.directory = Path(directory).absolute()
        self._settings = {**_defaults(nodes), **(settings or {})}
        self._configured = False
        ports = _free_ports((2 + len(protocols)) * nodes)
        self._secured = {
            protocol: [f"{HOST}:{port}" for port in ports[i * nodes : (i + 1) * nodes]]
            for i, protocol in enumerate(protocols, 2)
        }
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

    def url_for(self, protocol: str) -> str:
        """The location of the listeners that speak one of `protocols`."""
        return f"kafka://{','.join(self._secured[protocol])}"

    def node(self, node_id: int) -> Node:
        """The node that clients know by this id."""
        return self.nodes[node_id - 1]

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
        protocols = [f"{each}:{each}" for each in ("PLAINTEXT", *self._secured)]

        def configure(node: Node) -> None:
            secured = (f",{name}://{at[node.id - 1]}" for name, at in self._secured.items())
            clients = f"PLAINTEXT://{node.address}{''.join(secured)}"
            network = {
                "controller.quorum.voters": voters,
                "listeners": f"{clients},CONTROLLER://{self._controllers[node.id]}",
                "advertised.listeners": clients,
                "listener.security.protocol.map": ",".join([*protocols, "CONTROLLER:PLAINTEXT"]),
            }
            node.configure({**self._settings, **network}, cluster_id)

        with ThreadPoolExecutor() as pool:
            list(pool.map(configure, self.nodes))
        self._configured = True


def _defaults(nodes: int) -> dict[str, object]:
    copies = min(nodes, 3)
    return {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "default.replication.factor": copies,
        "min.insync.replicas": copies // 2 + 1,
        "offsets.topic.replication.factor": copies,
        "transaction.state.log.replication.factor": copies,
        "transaction.state.log.min.isr": copies // 2 + 1,
        # Fifty partitions each would make the first commit and the first transaction slow.
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.num.partitions": 3,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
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

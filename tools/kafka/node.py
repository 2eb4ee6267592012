"""Start, stop and kill one KRaft node, which is both a broker and a controller."""

import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .jvm import java_command, run_tool, tool_class
from .release import KafkaError

HOST = "127.0.0.1"
_STOP_TIMEOUT_S = 60.0


class Node:
    """One Kafka process. `log_dir` holds its partitions, and `output` what it printed."""

    def __init__(self, node_id: int, home: Path, port: int, command: list[str]) -> None:
        self.id = node_id
        self.address = f"{HOST}:{port}"
        self.log_dir = home / "data"
        self.output = home / "server.out"
        self._properties = home / "server.properties"
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._output_start = 0

    @property
    def pid(self) -> int | None:
        """The process id, or None when the node is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def configure(self, settings: Mapping[str, object], cluster_id: str) -> None:
        """Write the node's settings, and format its directory unless that has been done."""
        self.log_dir.mkdir(parents=True, exist_ok=True)
        settings = {**settings, "node.id": self.id, "log.dirs": self.log_dir}
        self._properties.write_text("".join(map(_property_line, settings.items())))
        if not (self.log_dir / "meta.properties").exists():
            run_tool(tool_class("StorageTool"), "format", "-t", cluster_id, "-c", self._properties)

    def launch(self) -> None:
        """Start the process unless it runs. Does not wait: a node is ready only with a quorum."""
        if self.pid is not None:
            return
        with self.output.open("ab") as output:
            self._output_start = output.tell()
            self._process = subprocess.Popen(
                [*self._command, self._properties],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that Ctrl-C does not stop all nodes at once
            )

    def is_ready(self) -> bool:
        """Say whether the launched node serves clients. Raises if it has exited."""
        if self.pid is None:
            raise self.error("exited")
        return "Kafka Server started" in self._printed()

    def stop(self) -> None:
        """Shut down cleanly. A node that will not is killed, and that raises."""
        try:
            self._end(signal.SIGTERM)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error("did not stop in time, and was killed") from None

    def kill(self) -> None:
        """End the node as `kill -9` does."""
        self._end(signal.SIGKILL)

    def error(self, what: str) -> KafkaError:
        """Build an error that ends with the last lines that the node printed."""
        tail = "\n".join(self._printed().splitlines()[-30:])
        return KafkaError(f"Kafka node {self.id} {what}; {self.output} ends:\n{tail}")

    def _end(self, how: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait(_STOP_TIMEOUT_S)

    def _printed(self) -> str:
        return self.output.read_bytes()[self._output_start :].decode(errors="replace")


def server_command(heap_mb: int, quick_start: bool) -> list[str]:
    """Return the command of a node. It logs at the level of the line that `is_ready` awaits."""
    return java_command("kafka.Kafka", heap_mb=heap_mb, quick_start=quick_start, log_level="info")


def _property_line(setting: tuple[str, object]) -> str:
    name, value = setting
    text = str(value).lower() if isinstance(value, bool) else str(value)
    # Java reads properties as Latin-1, so everything goes as UTF-16 escapes but plain ASCII.
    units = memoryview(text.encode("utf-16")[2:]).cast("H")
    escaped = (chr(u) if 32 <= u < 127 and chr(u) != "\\" else f"\\u{u:04x}" for u in units)
    return f"{name}={''.join(escaped)}\n"

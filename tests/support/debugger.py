"""Hold one of a broker's threads at a breakpoint, so that a test can win a race inside Kafka."""

import re
import subprocess
from contextlib import contextmanager

AGENT = "-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0"
"""Give this to a broker in JAVA_TOOL_OPTIONS."""


@contextmanager
def breakpoint_at(node, method):
    """Yield a call that waits until a thread has entered `method`. It stays there until the end."""

    def await_line(text):
        assert any(text in line for line in jdb.stdout), f"jdb ended before it printed {text!r}"

    *_, port = re.findall(r"dt_socket at address: (\d+)", node.output.read_text())
    command = ["timeout", "600", "jdb", "-attach", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jdb:
        print(f"stop thread in {method}", file=jdb.stdin, flush=True)
        await_line("Set breakpoint")
        yield lambda: await_line("Breakpoint hit")
        assert jdb.poll() is None, "jdb ended early, and let the thread go"
        jdb.communicate("quit\n")

"""A real Apache Kafka to check pylog against: its brokers, and its own tools."""

from .cluster import Cluster
from .jvm import CONSUMER_GROUPS, TOPICS, java_command, run_tool, tool_class, why_unavailable
from .node import Node
from .release import KafkaError, fetch, version
from .segments import Dump, dump

__all__ = [
    "CONSUMER_GROUPS",
    "TOPICS",
    "Cluster",
    "Dump",
    "KafkaError",
    "Node",
    "dump",
    "fetch",
    "java_command",
    "run_tool",
    "tool_class",
    "version",
    "why_unavailable",
]

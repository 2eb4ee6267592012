"""Fetch the jars of the newest Apache Kafka 4.x with Maven, and cache them.

The cache is never refreshed by itself, so a cached run needs no network: delete it to upgrade.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

# Kafka leaves the choice of a logger to its user; without one a failing broker says nothing.
_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pylog</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>[4.0.0,4.999]</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>[4.0.0,4.999]</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


class KafkaError(RuntimeError):
    """Kafka could not be fetched, started or run."""


def cache_dir() -> Path:
    """Return the folder that holds the jars."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root).absolute() / "pylog" / "kafka"


def is_cached() -> bool:
    """Say whether `fetch` would return without running Maven."""
    return (cache_dir() / "lib").is_dir()


def fetch() -> Path:
    """Return the folder of Kafka's jars, downloading them on first use."""
    cache = cache_dir()
    if not is_cached():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_cached():
                # The rename publishes all jars or none, so readers need no lock.
                _download(cache).rename(cache / "lib")
    return cache / "lib"


def version() -> str:
    """Return the version of the fetched release, such as "4.1.0"."""
    (jar,) = fetch().glob("kafka-clients-*.jar")
    return jar.stem.removeprefix("kafka-clients-")


def _download(cache: Path) -> Path:
    if not shutil.which("mvn"):
        raise KafkaError("cannot fetch Kafka: mvn is not on PATH; install Maven")
    partial = cache / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    (cache / "pom.xml").write_text(_POM)
    options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
    done = subprocess.run(
        ["mvn", "--batch-mode", "--quiet", _COPY_GOAL, *options],
        cwd=cache,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise KafkaError(f"Maven could not fetch Kafka:\n{done.stdout}{done.stderr}")
    return partial

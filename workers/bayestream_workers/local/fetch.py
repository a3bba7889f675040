"""Finds Redis, Java and Kafka's jars, and fetches what is missing into the user's cache, once."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from bayestream.errors import BayestreamError
from bayestream_workers.local.conda import MARKER
from bayestream_workers.terminal import progress

# 4.3.0 to 4.4.0 can lose the end of a transaction in a restart (KAFKA-20734).
KAFKA_VERSION = "4.2.2"
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>bayestream</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
PROXY_ADVICE = (
    "Java does not trust your proxy's certificate. "
    "Set MAVEN_OPTS=-Djavax.net.ssl.trustStore=/etc/ssl/certs/java/cacerts and try again."
)


def redis_server() -> Path:
    found = _on_path("redis-server", "--version", r"v=(\d+)", at_least=7)
    return found or _conda("redis", "redis-server>=7") / "bin/redis-server"


def java() -> Path:
    found = _on_path("java", "-version", r'version "(\d+)', at_least=17)
    return found or _conda("java", "openjdk>=17") / "lib/jvm/bin/java"


def kafka_classpath(version: str = KAFKA_VERSION) -> str:
    folder = _cache() / f"kafka-{version}"
    with FileLock(f"{folder}.lock"):
        if not (folder / MARKER).exists():
            folder.mkdir(exist_ok=True)
            (folder / "pom.xml").write_text(POM.format(version=version))
            maven, environment = _maven()
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
            done = _download("Apache Kafka", [maven, "-B", "-q", "-f", folder, *goal], environment)
            if done.returncode:
                advice = PROXY_ADVICE if "PKIX" in done.stdout else done.stdout[-1000:]
                raise BayestreamError(f"could not fetch Apache Kafka with Maven. {advice}")
            (folder / MARKER).touch()
    return str(folder / "libs" / "*")


def _maven() -> tuple[Path, Mapping[str, str]]:
    if found := _on_path("mvn", "-version", r"Maven (\d+)", at_least=3):
        return found, {}
    prefix = _conda("java", "openjdk>=17")
    return _conda("maven", "maven") / "bin/mvn", {"JAVA_HOME": str(prefix / "lib/jvm")}


def _cache() -> Path:
    return user_cache_path("bayestream", ensure_exists=True)


def _on_path(program: str, version_flag: str, version_pattern: str, at_least: int) -> Path | None:
    path = shutil.which(program)
    if path is None:
        return None
    said = subprocess.run([path, version_flag], capture_output=True, text=True)
    version = re.search(version_pattern, said.stdout + said.stderr)
    return Path(path) if version and int(version[1]) >= at_least else None


def _conda(name: str, spec: str) -> Path:
    prefix = _cache() / name
    with FileLock(f"{prefix}.lock"):
        if not (prefix / MARKER).exists():
            done = _download(name, [sys.executable, "-m", "bayestream_workers.local.conda", prefix, spec], {})
            if not (prefix / MARKER).exists():
                cause = done.stdout.strip().rpartition("\n")[2]
                raise BayestreamError(f"could not fetch {spec} from conda-forge ({cause}). Put it on PATH.")
    return prefix


def _download(
    what: str, command: Sequence[str | Path], environment: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    with progress(f"Fetching {what} into {_cache()}, once", announce=True):
        return subprocess.run(
            command, env={**os.environ, **environment}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

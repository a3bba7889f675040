"""The command line as a whole: local servers, help, and what the docs show."""

import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from bayestream.config.servers import Servers
from bayestream.files.configs import shipped_configs
from bayestream_workers.cli import EXAMPLES
from bayestream_workers.local.fetch import KAFKA_VERSION
from bayestream_workers.local.servers import HOST, Kafka, free_port
from support.service import BAYESTREAM, ROOT, bayestream


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.long
def test_up_keeps_its_data_and_leaves_no_child(service, tmp_path):
    ports = free_port(), free_port()
    arguments = ["up", "--dir", tmp_path / "data", "--kafka-port", ports[0], "--redis-port", ports[1]]
    urn = service("urn", on=Servers(kafka=f"{HOST}:{ports[0]}", redis=f"redis://{HOST}:{ports[1]}"))
    for draws, stop in ((1, signal.SIGINT), (2, signal.SIGTERM)):
        with subprocess.Popen([*BAYESTREAM, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline().startswith("ready")
                children = psutil.Process(process.pid).children(recursive=True)
                urn.cli("send", "-", stdin=b'{"ball": "red"}')
                urn.drain()
                assert urn.state()["outcomes"] == {"red": draws}
            finally:
                process.send_signal(stop)
        assert [path.stat().st_mode & 0o077 for path in (tmp_path / "data", *(tmp_path / "data").glob("*/"))] == [0] * 3
        assert (process.returncode, len(children)) == (0, 2)
        assert not [child for child in children if child.is_running()]
    with socket.create_server((HOST, ports[1])):
        assert f"port {ports[1]} is busy" in bayestream(*arguments, code=1).stderr


def test_a_kafka_folder_keeps_the_version_that_made_it(tmp_path):
    for folder in ("new", "released/data"):
        (tmp_path / folder).mkdir(parents=True)
    new, released = (Kafka(tmp_path / name, 0) for name in ("new", "released"))
    assert (new.version(), released.version()) == (KAFKA_VERSION, "4.4.0")
    (tmp_path / "new/data").mkdir()
    assert new.version() == KAFKA_VERSION


def test_the_readme_example_runs(service):
    urn = service("urn")
    (example,) = code_blocks("README.md", "python")
    example = example.replace("localhost:9092", urn.servers.kafka).replace("urn.", f"{urn.name}.")
    with urn.running():
        printed = subprocess.check_output([sys.executable, "-c", example], text=True, timeout=60)
    assert list(map(float, re.findall(r"'A': ([\d.]+)", printed))) == pytest.approx([0.7, 0.844828, 0.7], abs=1e-6)


def test_the_redis_commands_in_the_docs_run(service):
    crime, urn = service("crime"), service("urn")
    crime.produce([{"PdDistrict": "MISSION", "Category": label} for label in ("ASSAULT", "FRAUD", "ASSAULT")])
    urn.produce([{"ball": "red"}])
    crime.drain(urn.path)
    lines = [
        line
        for block in code_blocks("docs/monitoring.md", "sh")
        for line in block.splitlines()
        if line.startswith("redis-cli")
    ]
    assert len(lines) >= 5
    for line in lines:
        command = shlex.split(
            line.replace("{crime}", f"{{{crime.name}}}").replace("{urn}", f"{{{urn.name}}}"), comments=True
        )
        assert crime.redis.execute_command(*command[1:]), line


def test_the_worked_examples_that_need_no_data_run():
    lines = [
        line
        for block in code_blocks("docs/examples.md", "sh")
        for line in block.splitlines()
        if "$BAYESTREAM_DATA" not in line
    ]
    assert len(lines) >= 5
    for line in lines:
        command = line.replace("bayestream ", f"{shlex.join(BAYESTREAM)} ")
        assert '"posterior":{"' in subprocess.check_output(f"({command}) | cat", shell=True, cwd=ROOT, text=True), line


@pytest.mark.parametrize("command", [command.__name__.rstrip("_") for command in EXAMPLES])
def test_help_has_an_example_and_loads_nothing_heavy(command):
    done = bayestream(command, "--help", environment={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"Example: bayestream {command}" in done.stdout
    assert not re.search(r"\| +(numpy|numba|kafka|redis)$", done.stderr, re.MULTILINE)


def test_init_prints_a_shipped_config_and_completion_offers_them():
    assert bayestream("init", "spam").stdout == shipped_configs()["spam"]
    asking = {"_BAYESTREAM_COMPLETE": "complete_bash", "COMP_WORDS": "bayestream state cr", "COMP_CWORD": "2"}
    assert bayestream(environment=asking).stdout.split() == ["crime"]


def test_predictions_on_standard_output_spare_the_file_that_it_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("ab") as output:
        command = [*BAYESTREAM, "evaluate", "urn", "-", "--json", "--predictions", "/dev/stdout"]
        subprocess.run(command, input=b'{"ball": "red"}', stdout=output, check=True)
    earlier, prediction, report = log.read_text().splitlines()
    assert (earlier, json.loads(prediction)["prediction"], json.loads(report)["records"]) == ("earlier", "A", 1)


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*BAYESTREAM, "init", "spam"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_compose_is_valid_and_listens_on_loopback_only():
    program = shutil.which("docker-compose") or pytest.skip("needs docker-compose")
    services = json.loads(subprocess.check_output([program, "config", "--format", "json"], cwd=ROOT))["services"]
    assert {port["host_ip"] for own in services.values() for port in own.get("ports", ())} == {HOST}
    assert [name for name, own in services.items() if "healthcheck" in own] == ["dashboard", "kafka", "redis", "worker"]

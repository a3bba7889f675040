"""The package as others install it: from a wheel, at its lower bounds, and on the system's own Python."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.request import urlopen

import pytest

from support.service import BAYESTREAM, ROOT

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SYSTEM_PYTHON = Path("/usr/bin/python3")
# All that needs no servers, and one pass through each client library.
ELSEWHERE = [
    "tests/unit",
    "tests/service/test_service.py::test_kill_and_restart_publish_what_evaluate_does",
    "tests/service/test_http_door.py::test_answers_equal_the_workers_and_labels_reach_the_model",
    "tests/service/test_operations.py::test_export_import_and_reset_under_running_workers",
    "tests/service/test_dashboard.py::test_the_host_header_and_the_token",
]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


@pytest.fixture
def source(tmp_path):
    """A copy, so that building leaves nothing in the checkout."""
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def run_tests_with(python, source, constraints):
    own = source.parent / "venv/bin/python"
    subprocess.run([python, "-m", "venv", "--without-pip", own.parents[1]], check=True)
    pip = [sys.executable, "-m", "pip", "--python", own, "--quiet"]
    subprocess.run([*pip, "install", "-c", constraints, f"{source}[test]"], check=True)
    done = subprocess.run([own, "-m", "pytest", "-q", "-m", "not long", *ELSEWHERE], cwd=source, capture_output=True)
    assert done.returncode == 0, done.stdout[-5000:].decode(errors="replace")


def test_the_lower_bounds(source):
    lowest = [re.sub(r"(\[.*\])?>=([\d.]+)(,<[\d.]+)?", r"==\2", line) for line in PROJECT["dependencies"]]
    assert all(re.match(r"[\w.-]+==", line) for line in lowest)
    (source / "lowest.txt").write_text("\n".join(lowest))
    run_tests_with(sys.executable, source, source / "lowest.txt")


def test_the_systems_own_python(source):
    """Debian 12 has 3.11.2, the oldest that is in wide use."""
    is_new_enough = [SYSTEM_PYTHON, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
    if not SYSTEM_PYTHON.exists() or subprocess.run(is_new_enough).returncode:
        pytest.skip(f"needs Python 3.11 or later at {SYSTEM_PYTHON}")
    run_tests_with(SYSTEM_PYTHON, source, source / "constraints.txt")


def test_the_wheel_runs_the_demo_from_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    packages = {
        "stream/bayestream": "bayestream",
        "workers/bayestream_workers": "bayestream_workers",
        "config": "bayestream_configs",
    }
    for folder, package in packages.items():
        assert files_in(site / package) == files_in(source / folder) != set()

    environment = {**os.environ, "PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import bayestream_configs as c, bayestream as b; print(c.__file__, b.__file__)"]
    assert subprocess.check_output(where, env=environment, cwd=tmp_path, text=True).count(str(site)) == 2
    command, shown = [*BAYESTREAM, "demo", "--seconds", "8"], ""
    with subprocess.Popen(command, env=environment, cwd=tmp_path, text=True, stdout=subprocess.PIPE) as demo:
        for line in demo.stdout:
            shown += line
            if line.lstrip().startswith("curl "):
                _, url, _, body = shlex.split(line)
                shown += urlopen(url, body.encode()).read().decode()
    assert (demo.returncode, '"kept":true' in shown) == (0, True)
    assert ("synthetic" in shown, "evaluate spam" in shown, "\x1b" in shown) == (True, True, False)
    crime = [float(share) for share in re.findall(r"crime .* accuracy +([\d.]+)%", shown)]
    assert crime[-1] > crime[0]
    assert re.search(r"trial-\d+: (red|green) +-> [AB]", shown)

"""The cache of compiled kernels, and bounds checks."""

import os
import subprocess
import sys

import pytest

from support.service import BAYESTREAM, ROOT

CALLEE = """
from bayestream.kernels.jit import kernel_step

STEP = 1

@kernel_step
def more(number):
    return number + STEP
"""
CALLER = """
from typing import NamedTuple
from bayestream.kernels.jit import kernel
from callee import more

class Pair(NamedTuple):
    left: int
    right: int

@kernel
def work(pair):
    return more(pair.left)

print(work(Pair(left=10, right=20)), len(work.stats.cache_misses))
"""
UNCOMPILED = """
import gc, importlib, pkgutil, bayestream
from bayestream.kernels.cache import Kernel, folder_of

for module in pkgutil.walk_packages(bayestream.__path__, "bayestream."):
    importlib.import_module(module.name)
# The others have no code but that in their callers.
kernels = [own for own in gc.get_objects() if type(own) is Kernel and "inline" not in own.targetoptions]
print(len(kernels), *(folder_of(own).name for own in kernels if not any(folder_of(own).glob("*.compiled"))))
"""


def with_cache(folder):
    return {**os.environ, "XDG_CACHE_HOME": str(folder), "HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}


def test_a_kernel_is_compiled_again_only_when_what_it_is_made_of_changes(tmp_path):
    def run(folder, caller=CALLER, callee=CALLEE):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "callee.py").write_text(callee)
        (tmp_path / folder / "caller.py").write_text(caller)
        command = [sys.executable, tmp_path / folder / "caller.py"]
        return subprocess.check_output(command, env=with_cache(tmp_path), text=True).split()

    assert run("here") == ["11", "1"]
    assert run("moved", callee=f"# A comment.\nUNUSED = 3\n{CALLEE}") == ["11", "0"]
    assert run("here", callee=CALLEE.replace("STEP = 1", "STEP = 2")) == ["12", "1"]
    assert run("here", callee=CALLEE.replace("+", "-")) == ["9", "1"]
    assert run("here", caller=CALLER.replace("left: int\n    right: int", "right: int\n    left: int")) == ["11", "1"]


def test_processes_that_start_together_compile_each_kernel_once(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE)
    (tmp_path / "caller.py").write_text(CALLER)
    command = [sys.executable, tmp_path / "caller.py"]
    together = [subprocess.Popen(command, env=with_cache(tmp_path), stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(process.communicate()[0] for process in together) == [b"11 0\n", b"11 0\n", b"11 1\n"]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    for name, text in {"callee.py": CALLEE, "caller.py": CALLER, "a-file": ""}.items():
        (tmp_path / name).write_text(text)
    assert (
        subprocess.check_output([sys.executable, tmp_path / "caller.py"], env=with_cache(tmp_path / "a-file"))
        == b"11 1\n"
    )


def test_kernels_compile_once_with_a_notice(tmp_path):
    def notices():
        command = [*BAYESTREAM, "evaluate", "urn", "-"]
        done = subprocess.run(
            command, input=b'{"ball": "red"}', env=with_cache(tmp_path), capture_output=True, check=True
        )
        return done.stderr.count(b"compiling kernels")

    assert [notices(), notices()] == [1, 0]


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_every_kernel_runs_under_bounds_checks(tmp_path):
    checked = with_cache(tmp_path) | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not long", "tests/unit", "--ignore", __file__]
    done = subprocess.run(command, env=checked, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    count, *never_run = subprocess.check_output([sys.executable, "-c", UNCOMPILED], env=checked, text=True).split()
    assert (int(count) > 100, never_run) == (True, [])

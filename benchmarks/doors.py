"""`serve` beside river behind FastAPI, and beside SpamAssassin's spamd with Bayes as its only rule.

One process serves on each side. The load comes from this machine too.
"""

import argparse
import asyncio
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import uvloop

import data
from bayestream_workers.local.servers import HOST, free_port
from harness import BAYESTREAM, bench

HISTORY, MAILS, SECONDS, ROUNDS = 30_000, 2000, 4, 3


@contextmanager
def listening(command, *ports):
    with subprocess.Popen(list(map(str, command)), cwd=Path(__file__).parent, stderr=subprocess.DEVNULL) as process:
        try:
            for port in ports:
                while not is_open(port):
                    time.sleep(0.1 if process.poll() is None else sys.exit(f"{command[:4]} stopped"))
            yield
        finally:
            process.terminate()


def is_open(port):
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True


async def post(port, path, bodies, connections):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    requests, seconds = cycle([(head % len(body)).encode() + body for body in bodies]), []

    async def keep_asking():
        reader, writer = await asyncio.open_connection(HOST, port)
        while (began := time.perf_counter()) < end:
            writer.write(next(requests))
            answer = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(answer.partition(b"content-length: ")[2].partition(b"\r")[0]))
            assert answer.startswith(b"HTTP/1.1 200") and b'"not_kept":"K' not in body, body
            seconds.append(time.perf_counter() - began)
        writer.close()

    end = time.perf_counter() + SECONDS
    await asyncio.gather(*(keep_asking() for _ in range(connections)))
    return seconds


def check(port, mails, clients):
    def keep_asking(own):
        seconds = []
        while (began := time.perf_counter()) < end:
            done = subprocess.run(
                ["spamc", "-x", "-c", "-d", HOST, "-p", str(port)], input=next(own), capture_output=True
            )
            assert done.returncode in (0, 1) and done.stdout != b"0/0\n"
            seconds.append(time.perf_counter() - began)
        return seconds

    end = time.perf_counter() + SECONDS
    with ThreadPoolExecutor(clients) as pool:
        return [
            own for some in pool.map(keep_asking, (cycle(mails[at::clients]) for at in range(clients))) for own in some
        ]


def compare(title, sides):
    """The sides take turns, and each figure is the median of its rounds."""
    runs = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, measure in sides.items():
            seconds = measure()
            runs[name].append((len(seconds) / SECONDS, *1000 * np.quantile(seconds, [0.5, 0.99])))
    print(title)
    for name, own in runs.items():
        rate, usual, worst = map(median, zip(*own, strict=True))
        print(f"  {name:34} {rate:7,.0f} a second, median {usual:6.2f} ms, 99th percentile {worst:6.2f} ms", flush=True)


def trained(on, shipped, messages):
    name, path = on.model(shipped, on.topic(messages))
    subprocess.run([*BAYESTREAM, "run", path, "--until-idle", *on.flags], check=True, stderr=subprocess.DEVNULL)
    return name, path


def http(on):
    messages, (ours, theirs, empty) = data.crime(HISTORY + 5000), (free_port() for _ in range(3))
    name, path = trained(on, "crime", messages[:HISTORY])
    bodies = [message.value for message in messages[HISTORY:]]
    with (
        listening([*BAYESTREAM, "serve", path, "--port", ours, *on.flags], ours),
        listening([sys.executable, "door_peers.py", "river", theirs, HISTORY], theirs),
        listening([sys.executable, "door_peers.py", "empty", empty], empty),
    ):
        routes = {
            "bayestream": (ours, f"/v1/{name}/predict"),
            "bayestream, not keeping records": (ours, f"/v1/{name}/predict?keep=false"),
            "river behind FastAPI": (theirs, "/predict"),
            "an empty handler on our server": (empty, "/predict"),
        }
        for count in (32, 1):
            sides = {side: lambda at=at, n=count: uvloop.run(post(*at, bodies, n)) for side, at in routes.items()}
            compare(f"Crime reports over HTTP, on {count} connection(s)", sides)


def spamd(on):
    messages, (ours, theirs) = data.mail("spamassassin.tar.xz"), (free_port() for _ in range(2))
    _, path = trained(on, "spam", messages[:MAILS])
    folder = on.folder / "spamassassin"
    for number, message in enumerate(messages[:MAILS]):
        (box := folder / data.label_of(message)).mkdir(parents=True, exist_ok=True)
        (box / str(number)).write_bytes(message.value)
    (rules := folder / "rules").mkdir()
    (rules / "init.pre").write_text(
        "".join(f"loadplugin Mail::SpamAssassin::Plugin::{own}\n" for own in ("Check", "Bayes"))
    )
    (rules / "bayes.cf").write_text(
        f"bayes_path {folder}/bayes\nbayes_file_mode 0777\nbayes_auto_learn 0\nbayes_auto_expire 0\ndns_available no\n"
        "body BAYES_99 eval:check_bayes('0.9', '1.00')\nscore BAYES_99 6\n"
    )
    places = [f"--configpath={rules}", f"--siteconfigpath={rules}"]
    for label in ("ham", "spam"):
        subprocess.run(["sa-learn", *places, f"--{label}", folder / label], check=True, stdout=subprocess.DEVNULL)
    # As root, its children become nobody.
    for own in (on.folder, folder):
        own.chmod(0o777)
    mails = [message.value for message in messages[MAILS:] if len(message.value) < 500_000]
    theirs_only = ["--local", "--nouser-config", "--syslog=null", "--max-children=1", "--max-conn-per-child=1000000"]
    with (
        listening([*BAYESTREAM, "serve", path, "--port", free_port(), "--spamd-port", ours, *on.flags], ours),
        listening([shutil.which("spamd"), *places, *theirs_only, f"--listen={HOST}:{theirs}"], theirs),
    ):
        spams = [own.value for own in messages[MAILS : MAILS + 100] if data.label_of(own) == "spam"]
        caught = [subprocess.run(["spamc", "-c", "-p", str(theirs)], input=own, capture_output=True) for own in spams]
        assert sum(own.returncode for own in caught) > len(spams) / 2, "spamd is not using its Bayes database"
        sides = {"bayestream": ours, "SpamAssassin's spamd": theirs}
        compare("Checks by four spamc at a time", {side: partial(check, at, mails, 4) for side, at in sides.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["http", "spamd"], help="http, spamd or both")
    with bench() as servers:
        for part in parser.parse_args().parts:
            {"http": http, "spamd": spamd}[part](servers)

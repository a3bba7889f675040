"""`bayestream serve` as spamd, with Debian's spamc, and behind Postfix and spamass-milter."""

import math
import os
import random
import re
import shutil
import smtplib
import socket
import subprocess
import textwrap
import zlib
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bayestream_workers.cli.demo import streams
from bayestream_workers.local.servers import HOST, free_port
from support.doors import serving
from support.mails import REPORTS, mail
from support.service import wait_for

MAILS = list(islice(streams.mails(random.Random(0)), 300))
HISTORY = [(own, {"label": label}) for own, label in MAILS[:-20]]
SPAM, HAM = (next(own for own, label in MAILS[-20:] if label == wanted) for wanted in ("spam", "ham"))
OURS = re.compile(rb"^X-Spam-.*\n(?:\t.*\n)*", re.MULTILINE)


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"needs {name} on PATH")


def spamc(door, text, *arguments):
    command = [program("spamc"), "-x", "-d", HOST, "-p", str(door.spamd_port), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, timeout=60)
    return done.returncode, done.stdout


def test_the_protocol(service):
    model = service("spam", output={"thresholds": {"spam": 0.75}})
    with serving(model, with_spamd=True) as door:
        assert door.exchange(b"PING SPAMC/1.5\r\n\r\n") == b"SPAMD/1.5 0 PONG\r\n"
        assert door.spamd("CHECK", SPAM)[0] == ["SPAMD/1.1 0 EX_OK", "Spam: False ; -8.9 / 1.1"]
        model.produce(HISTORY)
        model.drain()
        wait_for(lambda: door.ask(SPAM)["prediction"] == "spam")
        chance = door.ask(SPAM)["posterior"]
        status = f"Spam: True ; {math.log(chance['spam'] / chance['ham']):.1f} / 1.1"
        assert door.spamd("CHECK", zlib.compress(SPAM), "Compress: zlib")[0][1] == status
        assert door.exchange(b"CHECK SPAMC/1.2\r\n\r\n" + SPAM).decode().splitlines()[1] == status
        assert re.fullmatch(rb"BAYES_(80|95|99)", door.spamd("SYMBOLS", SPAM)[1])
        # As Exim asks, and as it reads the answer.
        head, report = door.spamd("REPORT", b"From a@b Mon Jan  1 00:00:00 2001\n" + SPAM, "User: x", version="1.2")
        assert (head[1:], len(re.findall(rb"\n\+\d+\.\d \w+: ", report))) == ([status], 8)
        assert [bool(door.spamd("REPORT_IFSPAM", own)[1]) for own in (SPAM, HAM)] == [True, False]

        forged = b"X-Spam-Flag: NO\nx-spam-status : No,\n\tscore=-99\n"
        hostile = (
            SPAM.replace(b"Subject: ", b"Subject: =?utf-8?Q?a=0D=0ABcc:_x=E2=80=A8?= ") + b"\nX-Spam-Flag: body\n\xff"
        )
        for ending in (b"\n", b"\r\n"):
            sent = hostile.replace(b"\r\n", b"\n").replace(b"\n", ending)
            head, tagged = door.spamd("PROCESS", forged.replace(b"\n", ending) + sent)
            added = tagged.removesuffix(sent)
            assert (head[1], OURS.sub(b"", added), added.isascii()) == (f"Content-length: {len(tagged)}", b"", True)
            assert b"X-Spam-Flag: YES" + ending in added and added.count(b"\n") == added.count(ending)
            assert door.spamd("HEADERS", sent)[1] == tagged[: tagged.index(2 * ending) + 2 * len(ending)]
        assert b"X-Spam-Flag" not in door.spamd("PROCESS", b"X-Spam-Flag: YES\n" + HAM)[1]

        for request, code in [
            (b"GET / HTTP/1.1\r\n\r\n", 76),
            (b"CHECK SPAMC/1.5\r\nContent-length: 9\r\n\r\nshort", 76),
            (b"CHECK SPAMC/1.5\r\nContent-length: 99999999\r\n\r\n", 65),
            (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(bytes(40 << 20)), 65),
            (b"TELL SPAMC/1.5\r\nSet: local\r\n\r\nhi", 76),
        ]:
            assert door.exchange(request).startswith(b"SPAMD/1.1 %d " % code)


@pytest.mark.long
def test_spamc(service):
    model = service("spam", input={"tenant": "mailbox"})
    model.produce(HISTORY)
    with model.running(), serving(model, with_spamd=True) as door:
        wait_for(lambda: spamc(door, SPAM, "-c")[0] == 1)
        assert [spamc(door, own, "-c")[0] for own in (HAM, SPAM)] == [0, 1]
        assert (spamc(door, b"", "-K")[0], OURS.sub(b"", spamc(door, HAM)[1])) == (0, HAM)

        def spams():
            return model.hash("counts:tenant:spam").get("pat", 0), model.hash("classes")["spam"]

        model.await_metric("scored", len(HISTORY))
        before, delivered = spams(), spamc(door, mail(1), "-u", "pat")[1]
        assert spamc(door, REPORTS["delivered"](delivered), "-u", "pat", "-L", "spam") == (
            0,
            b"Message successfully un/learned\n",
        )
        wait_for(lambda: spams() == (1, before[1] + 1))
        assert spamc(door, delivered, "-u", "pat", "-L", "forget")[0] == 0
        wait_for(lambda: spams() == before)
        assert (model.metric("late_labels"), model.rejects()) == (2, [])


def start_postfix(folder, port, milter, stack):
    for name in ("etc", "queue", "data", "mail"):
        (folder / name).mkdir()
    folder.chmod(0o755)
    (folder / "mail").chmod(0o777)
    shutil.chown(folder / "data", "postfix")
    settings = f"""
        compatibility_level = 3.6
        queue_directory = {folder}/queue
        data_directory = {folder}/data
        maillog_file_prefixes = {folder}
        maillog_file = {folder}/log
        myhostname = mail.example.net
        inet_interfaces = {HOST}
        inet_protocols = ipv4
        mydestination =
        alias_maps =
        default_transport = discard
        smtpd_peername_lookup = no
        virtual_mailbox_domains = example.net
        virtual_mailbox_base = {folder}/mail
        virtual_mailbox_maps = static:inbox/
        virtual_uid_maps = static:65534
        virtual_gid_maps = static:65534
        smtpd_milters = inet:{HOST}:{milter}
    """
    daemons = {"rewrite": "trivial-rewrite", "anvil": "anvil"}
    daemons |= {"bounce": "bounce", "defer": "bounce", "discard": "discard", "proxymap": "proxymap"}
    master = [f"{HOST}:{port} inet n - n - - smtpd", "virtual unix - n n - - virtual"]
    master += ["cleanup unix n - n - 0 cleanup", "qmgr unix n - n 300 1 qmgr"]
    master += [f"{name} unix - - n - - {own}" for name, own in daemons.items()]
    (folder / "etc/main.cf").write_text(textwrap.dedent(settings))
    (folder / "etc/master.cf").write_text("\n".join([*master, "postlog unix-dgram n - n - 1 postlogd", ""]))
    command = [program("postfix"), "-c", folder / "etc"]
    process = stack.enter_context(subprocess.Popen([*command, "start-fg"]))
    stack.callback(lambda: process.poll() is None and subprocess.run([*command, "stop"]))


def listens(port):
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True


@pytest.mark.long
def test_behind_postfix_a_reported_miss_is_caught_next_time(service):
    if os.geteuid():
        pytest.skip("Postfix must be started by root")
    model, (port, milter) = service("spam"), (free_port(), free_port())
    model.produce(HISTORY)
    with model.running(), serving(model, with_spamd=True) as door, ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        to_door = ["--", "-d", HOST, "-p", str(door.spamd_port)]
        filtering = subprocess.Popen([program("spamass-milter"), "-p", f"inet:{milter}@{HOST}", *to_door])
        stack.enter_context(filtering)
        stack.callback(filtering.kill)
        start_postfix(folder, port, milter, stack)
        wait_for(lambda: listens(port), 30)
        wait_for(lambda: listens(milter) and door.ask(SPAM)["prediction"] == "spam", 30)

        def delivered(text):
            with smtplib.SMTP(HOST, port, "client.example.org") as client:
                client.sendmail("pat@example.org", "sam@example.net", re.sub(rb"\r?\n", b"\r\n", text))
            (path,) = wait_for(lambda: list(folder.glob("mail/inbox/new/*")))
            copy = path.read_bytes()
            path.unlink()
            return copy

        def offer(number):
            """It is dressed as ham."""
            own = re.sub(rb"Message-ID: .*", b"Message-ID: <%d@resort.example>" % number, HAM)
            return own + b"\n" + b" ".join(b"timeshare%d" % at for at in range(400)) + b"\n"

        assert [b"X-Spam-Flag: YES" in delivered(own) for own in (SPAM, HAM)] == [True, False]
        missed = delivered(offer(1))
        assert b"X-Spam-Status: No" in missed
        assert spamc(door, missed, "-L", "spam")[0] == 0
        model.await_metric("late_labels", 1)
        wait_for(lambda: door.ask(offer(2))["prediction"] == "spam")
        assert b"X-Spam-Flag: YES" in delivered(offer(2))

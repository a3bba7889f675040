"""Mail as mail programs keep it, and as users hand it over."""

import pytest

from bayestream.errors import ConfigError
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.formats.encoder import ProducerRecord, id_of_document
from bayestream.offline.evaluation import Evaluation
from support.configs import merged
from support.mails import REPORTS, mail


def mbox(*mails, separator=b"From a@b Mon Jan  1 00:00:00 2001"):
    return b"".join(b"%b\n%b\n" % (separator, own) for own in mails)


def emlx(own, flags=1):
    return b"%d   \n%b<plist><dict><key>flags</key><integer>%d</integer></dict></plist>" % (len(own), own, flags)


def read(folder, files, model="spam", **options):
    """Each mail with its label, and what was left out."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    skipped = []
    found = FileReader(load_config(model), Options(**options), skipped.append).read([folder])
    return {own.value: dict(own.headers).get("label", b"").decode() for own in found}, skipped


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    "separator",
    [
        b"From ",
        b"From - ",
        b"From - Mon Jan 01 00:00:00 2001",
        b"From pat at example.org  Mon Jan  1 00:00:00 2001",
        b"From MAILER-DAEMON",
    ],
)
def test_an_mbox_is_split_at_its_separators_alone(tmp_path, separator, ending):
    mails = [mail(0), mail(1) + b"\nFrom here on\nNote: none\n\nFrom me\nto you\n", mail(2)]
    found, _ = read(tmp_path, {"box": mbox(*mails, separator=separator).replace(b"\n", ending)})
    assert [own.replace(b"\r", b"") for own in found] == mails


def test_boxes_give_their_labels_and_what_is_no_mail_is_passed_over(tmp_path):
    deleted = b"X-Mozilla-Status: 0009\n" + mail(9), b"X-Mozilla-Status2: 00200000\n" + mail(9)
    files = {
        "thunderbird/Junk": mbox(mail(0), *deleted),
        "thunderbird/Junk.msf": b"// <!-- <mdb:mork",
        "thunderbird/Inbox": mbox(mail(1)),
        "thunderbird/Trash": mbox(mail(9)),
        "thunderbird/Templates": b"",
        "thunderbird/msgFilterRules.dat": b'version="9"',
        "Maildir/cur/1:2,S": mail(2),
        "Maildir/cur/2:2,ST": mail(9),
        "Maildir/new/3:2,D": mail(9),
        "Maildir/.INBOX.Spam/cur/4": mail(3),
        "Maildir/.INBOX.Spam/new/.keep": b"",
        "Maildir/.Trash/cur/5": mail(9),
        "Maildir/.Trash/tmp/.keep": b"",
        "Junk.mbox/id/Data/Messages/1.emlx": emlx(mail(4)),
        "Junk.mbox/id/Data/Messages/2.emlx": emlx(mail(9), 3),
        "Junk.mbox/id/Data/Attachments/1/note.txt": b"note",
        "export/Inbox.mbox/mbox": mbox(mail(5)),
        "export/Inbox.mbox/table_of_contents": b"\0\r\xba\xb0",
        "ham/Junk.mbox": mbox(mail(6)),
        "Work.mbox": mbox(mail(7)),
    }
    labels = ["spam", "ham", "ham", "spam", "spam", "ham", "ham", "ham"]
    expected = {mail(number): label for number, label in enumerate(labels)}
    assert read(tmp_path, files, label_from_folder=True, label_map=["work=ham"]) == (expected, [])
    (skipped,) = read(tmp_path, files, label_from_folder=True)[1]
    assert "--label-map 'Work=ham'" in skipped
    assert read(tmp_path, files, label="ham")[0].keys() == expected.keys()


def test_boxes_in_one_folder_name_the_classes_of_any_model(tmp_path):
    files = {"sport.mbox": mbox(mail(0)), "science.mbox": mbox(mail(1))}
    assert read(tmp_path, files, "news", label_from_folder=True)[0] == {mail(0): "sport", mail(1): "science"}


def test_labels_from_a_header_that_is_then_not_sent(tmp_path):
    values = [b"Unread,Spam", b"Inbox,\n Opened", b"Archived,Sent", b"Trash,Inbox", b"=?utf-8?Q?B=C3=BCro?=", b"Other"]
    box = mbox(*(b"X-Class: %b\n%b" % (own, mail(at)) for at, own in enumerate(values)))
    found, skipped = read(tmp_path, {"all.mbox": box}, label_from_header="x-class", label_map=["Büro=ham"])
    assert (found, len(skipped)) == ({mail(0): "spam", mail(1): "ham", mail(2): "ham", mail(4): "ham"}, 1)
    with pytest.raises(ConfigError, match="only the labels"):
        read(tmp_path, {}, label_from_header="x-class", label_map=["a=b"])


def test_a_binary_file_is_refused_by_name(tmp_path):
    found, skipped = read(tmp_path, {"a.msg": b"\xd0\xcf\x11\xe0\xa1\xb1", "b.dat": bytes(999), "c.msg": mail(0)})
    assert ([*found], len(skipped)) == ([mail(0)], 2)
    assert "a.msg: it is an Outlook .msg" in skipped[0] and "as .eml" in skipped[0]


def learned(*records):
    """Each record is a mail, its label, and its id if that is not its hash."""
    evaluation = Evaluation(load_config(merged("spam", {"learning": {"train": "always"}})), None, lambda _: None)
    headers = ({"label": label, "id": own[0] if own else id_of_document(value)} for value, label, *own in records)
    evaluation.predict_then_learn(
        ProducerRecord(record[0], [(name, text.encode()) for name, text in own.items() if text])
        for record, own in zip(records, headers, strict=True)
    )
    changes = (own for own in evaluation.engine.kind.dump() if own.table.startswith(("counts:", "classes")))
    return {(own.table, cell): value for own in changes for cell, value in zip(own.cells, own.values, strict=True)}


@pytest.mark.parametrize("first", [("ham",), ("",), ("ham", "queue-id"), ("", "")])
@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_a_report_corrects_the_first_record(report, first):
    expected = learned((mail(0), "spam"), (mail(1), "ham"))
    assert learned((mail(0), *first), (mail(1), "ham"), (report(mail(0)), "spam")) == expected


@pytest.mark.parametrize(
    "other",
    [
        mail(0).replace(b"minutes", b"pills"),
        mail(0).replace(b"Subject: notes", b"Subject: pills"),
        mail(0).replace(b"pat@", b"eve@"),
        REPORTS["attached"](mail(0)).replace(b"multipart/mixed;", b"multipart/report; report-type=delivery-status;"),
    ],
)
def test_a_reused_message_id_or_a_bounce_relabels_nothing(other):
    counts = learned((mail(0), "ham"), (other, "spam"))
    assert (counts["classes", "ham"], counts["classes", "spam"]) == (1, 1)


def test_a_forward_that_was_itself_delivered_is_what_its_report_is_about():
    forward = REPORTS["attached"](mail(0))
    records = (mail(0), "spam"), (forward, "", "queue-id"), (REPORTS["delivered"](forward), "ham")
    assert learned(*records) == learned((mail(0), "spam"), (forward, "ham", "queue-id"))

"""A made-up mail, and the forms in which a user may hand it over."""

import base64


def mail(number):
    head = b"From: pat@example.org\nTo: sam@example.net\nMessage-ID: <%d@example.org>\nSubject: notes %d\n" % (
        number,
        number,
    )
    return head + b"\nthe minutes of meeting %d\n" % number


def attached(own, headers=b"Content-Type: message/rfc822"):
    head = b"From: sam@example.net\nSubject: Fwd: spam\nContent-Type: multipart/mixed; boundary=report\n\n"
    return head + b"--report\n\nThis is spam.\n--report\n%b\n\n%b\n--report--\n" % (headers, own)


REPORTS = {
    "the same": lambda own: own,
    "delivered": lambda own: b"Return-Path: <a@b>\nReceived: from a\n by b\nX-Spam-Status: No\n" + own + b"\n",
    "other line endings": lambda own: own.replace(b"\n", b"\r\n"),
    "tagged": lambda own: own.replace(b"Subject: ", b"Subject: [EXTERNAL] ***SPAM*** "),
    "attached": attached,
    "attached as a file": lambda own: attached(
        base64.encodebytes(own),
        b"Content-Type: application/octet-stream; name=a.eml\nContent-Transfer-Encoding: base64",
    ),
}

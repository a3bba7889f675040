"""Streams to run under faults, each with the counts that it must end with, worked out with no bayestream code."""

import json
import math
import re
from collections import Counter, defaultdict
from itertools import count
from statistics import fmean

from pytest import approx

from bayestream_workers.cli.demo import streams
from faults.poison import nested
from support.configs import textbook

BAD_RECORD = b"{not json"


class Workload:
    config = None
    # Records that are learned before the faults begin.
    history = ()

    def __init__(self, chance):
        self.chance = chance

    def events(self):
        """Yields (value, headers, key) for ever."""
        raise NotImplementedError

    def labels(self):
        """Late labels, as dicts, for records yielded so far."""
        return []

    def is_bad(self, value):
        return value == BAD_RECORD or b"poison:" in value

    def plain_events(self):
        """Events that no label will refer to."""
        return self.events()

    def poison(self, how):
        """A bomb needs no rigged worker."""
        return (
            b'{"note": "poison:", "deep": ' + b"[" * 100_000
            if how == "bomb"
            else b'{"note": "poison:%b"}' % how.encode()
        )

    def check(self, service, events, labels):
        """`events` are the accepted messages, and `labels` the valid late labels, as Kafka has them."""
        raise NotImplementedError


def as_event(record, key=None):
    return json.dumps(record).encode(), [], key and key.encode()


class Everything(Workload):
    """Textbook counts, with tenants, running posteriors, repeats, late labels, corrections and pruning."""

    config = textbook(
        {
            "words": {"likelihood": "multinomial"},
            "colour": {"likelihood": "categorical"},
            "size": {"likelihood": "gaussian"},
            "rare": {"likelihood": "categorical", "max_cells": 3000},
            "recent": {"column": "rare", "likelihood": "categorical", "max_cells": 40, "when_full": "clear"},
            "drift": {"column": "size", "likelihood": "recent", "bins": [0]},
        },
        input={"tenant": "shop", "sequence": "shop"},
        labels={"wait_seconds": 1},
    )

    def __init__(self, chance):
        super().__init__(chance)
        self.awaiting_label = []

    def events(self):
        chance = self.chance
        for number in count():
            label = chance.choice("abc")
            record = {
                "id": f"r{number}",
                "words": " ".join(f"w{int(chance.expovariate(0.02))}" for _ in range(chance.randint(1, 6))),
                "colour": chance.choice(["red", "green", f"like {label}", None]),
                "size": chance.gauss(1e6 + ord(label), 3),
                "rare": f"v{chance.randrange(100_000)}",
                "shop": f"s{chance.randrange(5)}",
                "at": 1_600_000_000 + 10 * number + chance.randrange(5000),
                "label": label,
            }
            luck = chance.random()
            if luck < 0.01:
                yield BAD_RECORD, [], None
            elif luck < 0.03:
                # With no key, the two may reach different workers at the same moment.
                yield from [as_event(record)] * 2
            elif luck < 0.05:
                yield as_event(record)[0], [("learn-only", b"1")], None
            elif luck < 0.08:
                yield as_event(record | {"label": chance.choice([None, label])}, record["shop"])
                self.awaiting_label.append(record["id"])
            else:
                yield as_event(record, record["shop"])

    def plain_events(self):
        while True:
            record = {"id": f"plain {self.chance.random()}", "words": "w1", "colour": "red", "size": 1e6, "rare": "v1"}
            yield as_event(record | {"shop": "s0", "at": 1_600_000_000, "label": "a"})

    def labels(self):
        chance, ids = self.chance, self.awaiting_label
        self.awaiting_label = chance.sample(ids, len(ids) // 4)
        labels = [{"id": id_, "label": chance.choice(["a", "b", "c", None])} for id_ in ids]
        return [*labels, {"id": "never sent", "label": "a"}] if chance.random() < 0.2 else labels

    def weight(self, record, latest):
        return 1

    def stored(self, service, name, latest):
        return service.hash(name)

    def check(self, service, events, labels):
        records = {record["id"]: record for record in (json.loads(event.value) for event in events)}
        assert service.metric("repeats") == len(events) - len(records)
        for label in labels:
            records[label["id"]]["label"] = label["label"]
        labelled = [record for record in records.values() if record["label"]]
        assert service.hash("classes") == Counter(record["label"] for record in labelled)

        latest, expected, sizes = max(record["at"] for record in labelled), defaultdict(Counter), defaultdict(list)
        for record in labelled:
            label, weight = record["label"], self.weight(record, latest)
            for field, tokens in (("words", record["words"].split()), ("colour", filter(None, [record["colour"]]))):
                for token in tokens:
                    expected[f"counts:{field}:{label}"][token] += weight
                    expected[f"tenant-counts:{field}:{label}"][f"{record['shop']}|{token}"] += weight
            expected[f"counts:rare:{label}"][record["rare"]] += weight
            expected[f"counts:recent:{label}"][record["rare"]] += weight
            sizes[label].append((record["size"], weight))
        for name, cells in expected.items():
            stored = self.stored(service, name, latest)
            if ":rare:" in name or ":recent:" in name:
                assert all(value <= cells[cell] * (1 + 1e-9) for cell, value in stored.items())
            else:
                assert stored == approx(dict(cells), rel=1e-9), name
        # Pruning leaves four fifths, less what is taken back later. Clearing leaves the record that caused it.
        rare = sum(len(cells) for name, cells in expected.items() if ":rare:" in name)
        for field, least, most in (("rare", 0.7 * min(rare, 3000), 3000), ("recent", 1, 40)):
            assert least <= sum(service.redis.hlen(service.key(f"counts:{field}:{label}")) for label in "abc") <= most
        for label, pairs in sizes.items():
            mean = fmean(*zip(*pairs, strict=True))
            moments = {"n": sum(w for _, w in pairs), "mean": mean, "m2": sum(w * (x - mean) ** 2 for x, w in pairs)}
            assert self.stored(service, f"counts:size:{label}", latest) == approx(moments, rel=1e-7)
        for shop in {record["shop"] for record in labelled}:
            assert sum(service.hash(f"posterior:{shop}").values()) == approx(1)


class Fading(Everything):
    HALF_LIFE = 64_000
    config = Everything.config | {
        "learning": Everything.config["learning"] | {"half_life": f"{HALF_LIFE}s"},
        "input": Everything.config["input"] | {"time": "at"},
    }

    def weight(self, record, latest):
        step = self.HALF_LIFE // 16
        return 0.5 ** ((latest - record["at"] // step * step) / self.HALF_LIFE)

    def stored(self, service, name, latest):
        cells = {
            cell.decode(): value.decode().partition("@")
            for cell, value in service.redis.hgetall(service.key(name)).items()
        }
        return {
            cell: float(n) * 0.5 ** ((latest - float(at or latest)) / self.HALF_LIFE)
            for cell, (n, _, at) in cells.items()
        }


class Beliefs(Workload):
    """A classifier's running posteriors. It learns only its history, so each record's evidence is known exactly."""

    config = textbook({"ball": {"likelihood": "categorical", "alpha": 0}}, input={"sequence": "trial"})
    history = tuple(
        {"id": f"{urn}{number}", "ball": "red" if number < reds else "green", "label": urn, "trial": "history"}
        for urn, reds, balls in (("A", 12, 20), ("B", 4, 10))
        for number in range(balls)
    )

    def events(self):
        for number in count():
            draw = {
                "id": number,
                "trial": f"t{self.chance.randrange(300)}",
                "ball": self.chance.choice(["red", "green"]),
            }
            # A repeat is no new evidence.
            yield from [as_event(draw, draw["trial"])] * (2 if self.chance.random() < 0.05 else 1)

    def plain_events(self):
        while True:
            yield as_event(
                {"id": f"plain {self.chance.random()}", "trial": "plain", "ball": self.chance.choice(["red", "green"])}
            )

    def check(self, service, events, labels):
        draws = {draw["id"]: draw for draw in (json.loads(event.value) for event in events) if "label" not in draw}
        check_log_odds(service, draws.values(), prior_odds=2, red_odds=0.6 / 0.4)


def check_log_odds(service, draws, prior_odds, red_odds):
    """For two urns where a green ball undoes a red one."""
    lead = Counter()
    for draw in draws:
        lead[draw["trial"]] += 1 if draw["ball"] == "red" else -1
    assert lead
    for trial, reds in lead.items():
        posterior = service.hash(f"posterior:{trial}")
        assert math.log(posterior["A"] / posterior["B"]) == approx(
            math.log(prior_odds) + reds * math.log(red_odds), abs=1e-6
        )


class Spam(Workload):
    config = "spam"

    def events(self):
        for mail, label in streams.mails(self.chance):
            yield mail, [("label", label.encode())], None

    def poison(self, how):
        return nested(12_000, b"poison:") if how == "bomb" else super().poison(how)

    def check(self, service, events, labels):
        most = defaultdict(Counter)
        for event in events:
            body = event.value.decode().partition("\n\n")[2]
            most[event.headers[0][1].decode()].update(set(re.findall(r"\w+", body)))
        assert service.hash("classes") == Counter(event.headers[0][1].decode() for event in events)
        for label, cells in most.items():
            stored = service.hash(f"counts:body:{label}")
            assert stored
            assert all(value <= cells[cell] for cell, value in stored.items())


class Crime(Workload):
    config = "crime"

    def events(self):
        return (as_event(report, report["id"]) for report in streams.crime_reports(self.chance))

    def plain_events(self):
        return (
            as_event(report | {"id": f"plain {self.chance.random()}"}) for report in streams.crime_reports(self.chance)
        )

    def check(self, service, events, labels):
        reports = [json.loads(event.value) for event in events]
        assert service.hash("classes") == Counter(report["Category"] for report in reports)
        for label in streams.CATEGORIES:
            own = [report for report in reports if report["Category"] == label]
            assert service.hash(f"counts:address:{label}") == Counter(report["Address"] for report in own)
            assert service.hash(f"counts:hour:{label}") == Counter(str(int(report["Dates"][11:13])) for report in own)
            most = Counter(f"{report['Dates']}|{report['Address']}" for report in own)
            assert all(value <= most[cell] for cell, value in service.hash(f"counts:incident:{label}").items())
        assert 0 < sum(len(service.hash(f"counts:incident:{label}")) for label in streams.CATEGORIES) <= 1000


class Urn(Workload):
    config = "urn"

    def events(self):
        while True:
            # With no key, each trial is spread over all partitions.
            yield as_event({"trial": f"t{self.chance.randrange(300)}", "ball": self.chance.choice(["red", "green"])})

    def check(self, service, events, labels):
        check_log_odds(service, (json.loads(event.value) for event in events), prior_odds=1, red_odds=7 / 3)

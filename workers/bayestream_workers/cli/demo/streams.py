"""Made-up mail, crime reports and ball draws. They show the machinery, and prove nothing about accuracy."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from typing import Any

EVERYDAY = "the a to you for and with this your we on is at of today please now new more about"
TOPICS = {
    "ham": "meeting notes agenda draft review lunch patch release budget report schedule thanks build invoice "
    "minutes deadline garden recipe train tickets library weekend photos homework rehearsal spreadsheet",
    "spam": "free winner prize cash offer cheap pills bonus click urgent casino loan discount guaranteed "
    "lottery millions exclusive replica crypto claim congratulations miracle refinance jackpot unsubscribe",
}
ENDINGS = ("", "s", "ed", "ing", "er", "ly", "ful", "less")
CATEGORIES = ("THEFT", "ASSAULT", "VANDALISM", "BURGLARY", "FRAUD", "VEHICLE THEFT")
DISTRICTS = ("HARBOUR", "OLD TOWN", "MARKET", "HILLSIDE", "RIVERSIDE")
STREETS = ("ELM", "OAK", "MILL", "QUAY", "BRIDGE", "STATION", "CHAPEL", "ORCHARD")
DRAWS_PER_TRIAL = 40


def mails(chance: random.Random) -> Iterator[tuple[bytes, str]]:
    """The two kinds share most of their words, so that learning takes long enough to watch."""
    everyday = EVERYDAY.split()
    own = {label: [word + ending for word in words.split() for ending in ENDINGS] for label, words in TOPICS.items()}
    for number in count():
        label, other = chance.sample(sorted(own), 2)
        pools = chance.choices([everyday, own[label], own[other]], [6, 4, 1], k=chance.randint(10, 24))
        words = [chance.choice(pool) for pool in pools]
        head = f"From: sender{chance.randrange(40)}@example.org\nMessage-ID: <{number}@example.org>"
        yield f"{head}\nSubject: {' '.join(words[:3])}\n\n{' '.join(words[3:])}\n".encode(), label


def crime_reports(chance: random.Random) -> Iterator[dict[str, Any]]:
    """Each address has a usual crime, and each crime a usual hour."""
    addresses = [
        (f"{block}00 Block of {street} ST", chance.choice(DISTRICTS)) for street in STREETS for block in range(1, 30)
    ]
    places = {
        address: {"X": round(chance.uniform(4, 4.05), 4), "Y": round(chance.uniform(52, 52.05), 4)}
        for address, _ in addresses
    }
    usual = {address: chance.choices(CATEGORIES, range(len(CATEGORIES), 0, -1))[0] for address, _ in addresses}
    for number in count():
        address, district = chance.choice(addresses)
        category = usual[address] if chance.random() < 0.7 else chance.choice(CATEGORIES)
        hour = chance.gauss(4 * CATEGORIES.index(category), 6) % 24
        moment = datetime(2020, 1, 1) + timedelta(days=number // 50, minutes=int(60 * hour))
        yield {
            "id": f"r{number}",
            "Dates": str(moment),
            "PdDistrict": district,
            "Address": address,
            **places[address],
            "Category": category,
        }


def ball_draws(chance: random.Random) -> Iterator[dict[str, Any]]:
    for trial in count(1):
        urn = chance.choice("AB")
        for _ in range(DRAWS_PER_TRIAL):
            is_red = chance.random() < (0.7 if urn == "A" else 0.3)
            yield {"trial": f"trial-{trial}", "ball": "red" if is_red else "green", "label": urn}

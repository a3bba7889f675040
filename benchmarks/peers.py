"""The pipelines that bayestream is measured against: `python peers.py PEER STREAM KAFKA REDIS TOPIC RECORDS`.

Each scores, publishes and learns every record, and prints its records, seconds and CPU seconds as JSON.
"""

import email
import json
import re
import sys
import time
import uuid
from datetime import datetime

import msgspec

WORDS = re.compile(r"\w+")
HAN = re.compile(r"[\u3400-\u9fff]+")
# A slow peer stops early.
SECONDS = 9
encode, decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


def vowpal_wabbit_crime():
    from vowpalwabbit import Workspace

    model, numbers, names = (
        Workspace("--oaa 39 --probabilities --loss_function logistic -b 24 --quiet"),
        {},
        [""] * 39,
    )

    def handle(value, _):
        row = decode(value)
        at, address, x, y = datetime.fromisoformat(row["Dates"]), row["Address"], row["X"], row["Y"]
        number = numbers.setdefault(row["Category"], len(numbers))
        names[number] = row["Category"]
        example = model.parse(
            f"{number + 1} | d{row['PdDistrict']} w{at.weekday()} h{at.hour} m{at.minute} t{at.hour}_{at.minute} "
            f"y{at.year} a{address.replace(' ', '_')} c{'/' in address} "
            f"f{x // 0.002}_{y // 0.002} g{x // 0.008}_{y // 0.008}"
        )
        model.learn(example)
        top = sorted(zip(example.get_scalars(), names, strict=True), reverse=True)[:5]
        model.finish_example(example)
        return top[0][1], {name: chance for chance, name in top}, row["Category"]

    return handle


def mail_words(value):
    from fast_mail_parser import ParseError, parse_email

    try:
        mail = parse_email(value, mode="lazy")
        headers = " ".join([text for texts in mail.headers.values() for text in texts])
        body = " ".join(mail.text_plain or mail.text_html)
    except ParseError:
        headers, body = "", value[:3000].decode("latin-1")
    return [" ".join(set(WORDS.findall(text[:3000].lower()))) for text in (headers, body)]


def han_grams(text):
    return [run[at : at + size] for run in HAN.findall(text) for at in range(len(run)) for size in (1, 2)]


def vowpal_wabbit_mail(words=mail_words):
    from vowpalwabbit import Workspace

    model = Workspace("--loss_function logistic --link logistic -b 22 --quiet")

    def handle(value, label):
        headers, body = words(value)
        example = model.parse(f"{1 if label == 'spam' else -1} |h {headers} |b {body}")
        model.learn(example)
        chance = example.get_simplelabel_prediction()
        model.finish_example(example)
        return "spam" if chance > 0.5 else "ham", {"spam": chance, "ham": 1 - chance}, label

    return handle


def no_model():
    return lambda value, label: None


def transactional_loop(handle, kafka, topic, records, patience=0.1):
    """Exactly once within Kafka. The model is in memory only."""
    from confluent_kafka import Consumer, Producer

    shared = {"bootstrap.servers": kafka, "socket.nagle.disable": True, "log_level": 0}
    reading = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({**shared, **reading, "fetch.queue.backoff.ms": 5})
    writing = {
        "transactional.id": uuid.uuid4().hex,
        "retry.backoff.ms": 1,
        "enable.sparse.connections": False,
        "linger.ms": 5,
        "batch.size": 500_000,
    }
    producer = Producer({**shared, **writing})
    producer.init_transactions(30)
    producer.list_topics(f"{topic}.out")
    consumer.subscribe([topic])
    output, done, began = f"{topic}.out", 0, None
    while done < records and not (began and time.perf_counter() > began[0] + SECONDS):
        first = consumer.poll(patience)
        if first is None:
            continue
        began = began or (time.perf_counter(), time.process_time())
        batch = [first, *consumer.consume(10_000, 0)]
        producer.begin_transaction()
        for message in batch:
            headers = message.headers()
            answer = handle(message.value(), headers[-1][1].decode() if headers else None)
            producer.produce(output, published(answer, message.offset()) if answer else b"{}", message.key())
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.commit_transaction()
        done += len(batch)
    return done, began


def published(answer, offset):
    prediction, posterior, label = answer
    source = {"partition": 0, "offset": offset}
    return encode(
        {"id": f"0-{offset}", "prediction": prediction, "posterior": posterior, "label": label, "source": source}
    )


def plain_features(stream, message):
    if stream == "crime":
        row = json.loads(message.value)
        return {f"d{row['PdDistrict']}": 1, f"w{row['DayOfWeek']}": 1, f"h{row['Dates'][11:13]}": 1}, row["Category"]
    mail = email.message_from_bytes(message.value)
    bodies = [part.get_payload(decode=True) for part in mail.walk() if part.get_content_maintype() == "text"]
    text = f"{mail['subject']} {b' '.join(bodies)[:3000].decode('latin-1')}"
    return dict.fromkeys(WORDS.findall(text.lower()), 1), message.headers[-1][1].decode()


def plain_build(stream, kafka, redis_url, topic, records):
    """kafka-python, river's naive Bayes and pipelined HINCRBY: at least once."""
    import redis
    from kafka import KafkaConsumer, KafkaProducer
    from river.naive_bayes import MultinomialNB

    model, store = MultinomialNB(), redis.Redis.from_url(redis_url).pipeline(transaction=False)
    reading = {"group_id": uuid.uuid4().hex, "auto_offset_reset": "earliest", "enable_auto_commit": False}
    consumer = KafkaConsumer(topic, bootstrap_servers=kafka, max_poll_records=1000, **reading)
    producer = KafkaProducer(bootstrap_servers=kafka, linger_ms=20, batch_size=512 << 10)
    done, began = 0, None
    while done < records and not (began and time.perf_counter() > began[0] + SECONDS / 4):
        for batch in consumer.poll(100).values():
            began = began or (time.perf_counter(), time.process_time())
            for message in batch:
                features, label = plain_features(stream, message)
                top = sorted(model.predict_proba_one(features).items(), key=lambda item: -item[1])[:5]
                producer.send(f"{topic}.out", published((top and top[0][0], dict(top), label), message.offset))
                model.learn_one(features, label)
                for token in features:
                    store.hincrby(f"plain:{label}", token)
            producer.flush()
            store.execute()
            consumer.commit()
            done += len(batch)
    return done, began


def main(peer, stream, kafka, redis_url, topic, records):
    if peer == "plain":
        done, began = plain_build(stream, kafka, redis_url, topic, int(records))
    else:
        vowpal_wabbit = vowpal_wabbit_crime if stream == "crime" else vowpal_wabbit_mail
        done, began = transactional_loop(
            (no_model if peer == "ceiling" else vowpal_wabbit)(), kafka, topic, int(records)
        )
    print(json.dumps([done, time.perf_counter() - began[0], time.process_time() - began[1]]))


if __name__ == "__main__":
    main(*sys.argv[1:])

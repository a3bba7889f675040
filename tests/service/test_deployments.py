"""Secured servers, a Redis cluster and eviction, each on servers started for the test."""

import gzip
import json
from contextlib import ExitStack
from dataclasses import replace

import pytest
import redis
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from bayestream.config.servers import Servers
from bayestream_workers.local.servers import HOST, Kafka, Redis, free_port
from support.configs import textbook
from support.servers import started
from support.service import wait_for

SECRET = "s3cret-passw0rd"
COLOURS = textbook({"colour": {"likelihood": "categorical"}})
ROWS = b"id,colour,label\nr1,red,a\nr2,blue,b\nr3,red,\n"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    pem, ca, port = folder / "server.pem", folder / "ca.pem", free_port()
    authority.issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    # Java wants the key in PKCS #8.
    key = load_pem_private_key(pem.read_bytes(), None).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pem.write_bytes(key + b"-----BEGIN CERT" + pem.read_bytes().partition(b"-----BEGIN CERT")[2])
    login = "org.apache.kafka.common.security.{0}.{1}LoginModule required {2};"
    properties = {
        "listeners": f"SASL_SSL://{HOST}:{port},PLAINTEXT://{HOST}:{free_port()}",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format(
            "plain", "Plain", f'user_admin="{SECRET}" user_limited="{SECRET}"'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login.format("scram", "Scram", ""),
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
    }
    tls = ["--port", "0", "--tls-port", str(redis_port := free_port()), "--tls-auth-clients", "no"]
    tls += ["--tls-cert-file", str(pem), "--tls-key-file", str(pem), "--requirepass", f"other-{SECRET}"]
    user = ["--user", "model", "on", f">{SECRET}", "~bayestream:*", "+@all", "-@dangerous", "+info"]
    servers = Servers(
        kafka=f"{HOST}:{port}",
        kafka_security_protocol="SASL_SSL",
        kafka_username="admin",
        kafka_password=SECRET,
        kafka_ca_file=str(ca),
        redis=f"rediss://{HOST}:{redis_port}",
        redis_username="model",
        redis_password=SECRET,
        redis_ca_file=str(ca),
    )
    with ExitStack() as stack:
        started(stack, Kafka(folder / "kafka", port, properties))
        started(stack, Redis(folder / "redis", redis_port, tls + user))
        admin = KafkaAdminClient(**servers.kafka_python())
        admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion("admin", ScramMechanism.SCRAM_SHA_512, SECRET)]
        )
        admin.close()
        yield servers


def use_every_command(model):
    backup = model.folder / "backup"
    done = [
        model.cli("send", "-", stdin=ROWS),
        model.cli("label", "r3", "a"),
        model.drain(),
        model.cli("tail", "--from-start", "--count", 3),
        model.cli("explain", "-", stdin=b'{"colour": "red"}'),
        model.cli("export", backup),
        model.cli("reset", "--yes"),
        model.cli("import", backup),
        model.cli("state", "--json"),
    ]
    state = json.loads(done[-1].stdout)
    assert (state["classes"], state["lag"]) == ({"a": 2, "b": 1}, {"events:0": 0, "labels:0": 0})
    return "".join(each.stdout + each.stderr for each in done).encode() + gzip.decompress(backup.read_bytes())


def test_every_command_with_scram_tls_and_an_acl_user(service, secured):
    model = service(COLOURS, on=replace(secured, kafka_sasl_mechanism="SCRAM-SHA-512"))
    assert SECRET.encode() not in use_every_command(model) + b"".join(model.redis.hvals(model.key("meta")))


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"kafka_password": "wrong-" + SECRET}, "BAYESTREAM_KAFKA_USERNAME"),
        ({"kafka_password": "wrong-" + SECRET, "kafka_sasl_mechanism": "SCRAM-SHA-512"}, "BAYESTREAM_KAFKA_USERNAME"),
        ({"kafka_ca_file": None}, "BAYESTREAM_KAFKA_CA_FILE"),
        ({"redis_password": "wrong-" + SECRET}, "BAYESTREAM_REDIS_PASSWORD"),
        ({"redis_ca_file": None}, "BAYESTREAM_REDIS_CA_FILE"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_wrong_credentials_stop_the_service_with_a_clear_message(service, secured, change, advice):
    said = service("urn", on=replace(secured, **change)).cli("run", code=1).stderr
    assert advice in said
    assert SECRET not in said


def test_a_user_who_may_not_create_topics(service, secured):
    url = secured.redis.replace("://", f"://:other-{SECRET}@")
    model = service(COLOURS, on=replace(secured, redis=url, redis_username=None, redis_password=None))
    topics = [model.topic(suffix) for suffix in ("events", "predictions", "rejected")]
    rights = [
        (ResourceType.TOPIC, topic, operation)
        for topic in topics
        for operation in (ACLOperation.READ, ACLOperation.WRITE)
    ]
    rights += [(ResourceType.GROUP, "*", ACLOperation.READ), (ResourceType.TRANSACTIONAL_ID, "*", ACLOperation.WRITE)]
    model.admin.create_acls(
        [
            ACL("User:limited", "*", operation, ACLPermissionType.ALLOW, ResourcePattern(kind, name))
            for kind, name, operation in rights
        ]
    )
    model.produce([{"colour": "red", "label": "a"}])
    model.environment["BAYESTREAM_KAFKA_USERNAME"] = "limited"
    assert f"may not create the topic {model.topic('predictions')}" in model.drain(code=1).stderr
    model.create("predictions")
    model.create("rejected")
    said = model.drain().stderr
    assert ("running without late labels" in said, "running without bookmarks" in said) == (True, True)
    assert SECRET not in said
    assert model.hash("classes") == {"a": 1}


@pytest.mark.long
def test_every_command_on_a_redis_cluster(service, servers, tmp_path):
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [
            started(
                stack, Redis(tmp_path / str(bus), free_port(), ["--cluster-enabled", "yes", "--cluster-port", str(bus)])
            )
            for bus in buses
        ]
        clients = [stack.enter_context(redis.Redis(HOST, node.port)) for node in nodes]
        # The node that bayestream is told of holds next to nothing, so it must follow the redirection.
        for client, slots in zip(clients, [(0, 0), (1, 8000), (8001, 16383)], strict=True):
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            client.execute_command("CLUSTER", "MEET", HOST, nodes[0].port, buses[0])
        wait_for(lambda: all(b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO") for client in clients))
        assert b"r3" in use_every_command(
            service(COLOURS, on=replace(servers, redis=f"redis://{HOST}:{nodes[0].port}"))
        )


def test_an_evicting_redis_is_refused(service, servers, tmp_path):
    with ExitStack() as stack:
        server = started(stack, Redis(tmp_path / "redis", free_port(), ["--maxmemory-policy", "allkeys-lru"]))
        model = service("urn", on=replace(servers, redis=f"redis://{HOST}:{server.port}"))
        assert "maxmemory-policy noeviction" in model.cli("run", code=1).stderr
        assert model.tables() == []

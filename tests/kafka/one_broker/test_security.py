"""TLS, SASL and access rules, and that a secret shows nowhere whether they work or fail."""

import errno
import logging
import traceback
from contextlib import suppress

import pytest
from confluent_kafka import admin as kafka

import pylog
from tests.support.clients import take, values
from tests.support.clusters import admin_client
from tests.support.processes import wait_until
from tests.support.stored import values_of


def allow(broker, name, *operations, kind="topic"):
    rules = [
        kafka.AclBinding(kind, name, "literal", "User:ada", "*", operation, "allow")
        for operation in (*operations, *["describe_configs"] * (kind == "topic"))
    ]
    admin = admin_client(broker.url)
    for made in admin.create_acls(rules).values():
        made.result()
    wanted = kafka.AclBindingFilter(kind, name, "literal", None, None, "any", "any")
    wait_until(lambda: len(admin.describe_acls(wanted).result()) == len(rules))


def assert_refused(*calls):
    for call in calls:
        with pytest.raises(pylog.StorageError, match=r"(?i)authoriz") as caught:
            call()
        assert caught.value.errno == errno.EACCES
    return caught.value


@pytest.fixture
def topic(broker, unique):
    with pylog.open(broker.url) as store:
        created = store.create_topic(unique("events"))
        created.append(b"plain")
        yield created


def test_rights_to_one_topic_are_enough_and_the_password_is_never_shown(
    broker, topic, credentials, caplog
):
    caplog.set_level(logging.DEBUG)
    allow(broker, topic.name, "read", "write")
    config = {**credentials, "debug": "all", "client.id": credentials["sasl.password"]}
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=config) as store:
        secured = store.topic(topic.name)
        secured.append(b"appended")
        with store.producer() as producer:
            producer.send(secured, b"sent")
        assert values_of(secured) == [b"plain", b"appended", b"sent"]
        shown = repr([store, secured, producer, secured.read(), store.brokers(), secured.config])
    assert "[hidden]" in caplog.text
    assert credentials["sasl.password"] not in shown + caplog.text


def test_a_client_with_rights_to_one_topic_uses_that_topics_partitioner(
    broker, credentials, unique
):
    def placed(topic):
        return [topic.append(b"", key=str(number)).partition for number in range(10)]

    def placed_by_guest():
        with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as guest:
            return placed(guest.topic(topic.name))

    with pylog.open(broker.url) as store:
        topic = store.create_topic(unique("events"), partitions=5, partitioner="crc32")
        allow(broker, topic.name, "write")
        assert (by_crc32 := placed_by_guest()) == placed(topic)
        topic.configure(partitioner=None)
        assert placed_by_guest() == placed(topic) != by_crc32


def test_a_groups_offsets_need_a_right_to_it_and_leave_out_hidden_topics(
    broker, topic, credentials, unique
):
    name = unique("g")
    with pylog.open(broker.url) as store:
        for each in topic, store.create_topic(unique("hidden")):
            store.group(name).seek("earliest", topic=each.name)
    allow(broker, topic.name, "describe")
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as store:
        assert_refused(store.group(name).offsets)
        allow(broker, name, "describe", kind="group")
        assert store.group(name).offsets() == {(topic.name, 0): 0}


def test_a_right_to_one_group_is_enough_to_list_it(broker, topic, credentials, unique):
    with pylog.open(broker.url) as store:
        for name in "hidden", "g":
            store.group(unique(name)).seek("earliest", topic=topic.name)
    allow(broker, unique("g"), "describe", kind="group")
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as store:
        assert unique.among(store.groups()) == [unique("g")]
        allow(broker, "__consumer_offsets", "describe")
        assert unique.among(store.groups()) == [unique("g")]


def test_a_missing_right_is_a_permission_error(broker, topic, credentials):
    allow(broker, topic.name, "describe")
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as store:
        secured, producer = store.topic(topic.name), store.producer(linger_ms=60_000)
        producer.send(secured, b"sent")
        error = assert_refused(
            lambda: secured.append(b"x"),
            lambda: values_of(secured),
            lambda: store.create_topic("other"),
            producer.flush,
        )
        consumer = store.consumer(secured)
        assert_refused(*[lambda: consumer.poll(timeout=60)] * 2)
    assert [record.value for record in error.unsent] == [b"sent"]


def test_a_group_refuses_every_poll_until_the_right_is_given(broker, topic, credentials, unique):
    def polled():
        with suppress(pylog.StorageError):
            return consumer.poll(timeout=1)

    allow(broker, topic.name, "read")
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as store:
        group = store.group(unique("g"))
        consumer = store.consumer(topic.name, group=group.name)
        assert_refused(*[lambda: consumer.poll(timeout=60)] * 3)
        assert_refused(group.offsets, group.members, group.lag, group.delete)
        allow(broker, group.name, "read", kind="group")
        assert values(wait_until(polled)) == [b"plain"]
        consumer.commit()
        assert group.offsets() == {(topic.name, 0): 1}


def test_a_transaction_needs_the_rights_that_the_manual_names(broker, topic, credentials, unique):
    def transact(store, target=topic.name, **options):
        with store.transaction(**options) as transaction:
            transaction.append(topic.name, b"once")
            transaction.append(target, b"twice")

    job = {"id": unique("job"), "sequence": 1}
    with pylog.open(broker.url) as owner:
        transact(owner, closed := owner.create_topic(unique("closed")).name, id="own", sequence=1)
    allow(broker, topic.name, "read", "write")
    allow(broker, closed, "read")
    with pylog.open(broker.url_for("SASL_SSL"), kafka_config=credentials) as store:
        assert_refused(lambda: transact(store), lambda: transact(store, **job))
        allow(broker, "__pylog_sequences", "read", "write")
        assert_refused(lambda: transact(store, **job))
        allow(broker, f"pylog-id-{job['id']}", "write", kind="transactional_id")
        assert_refused(lambda: transact(store, closed, **job))
        assert store.last_sequence(job["id"]) is None
        transact(store, **job)
        stored = take(store.consumer(topic.name), 4)
    assert values(stored) == [b"plain", b"once", b"once", b"twice"]


@pytest.mark.parametrize(
    ("change", "timeout", "error", "message"),
    [
        ({"sasl.password": "wrong-horse"}, None, pylog.StorageError, "Invalid username or pass"),
        ({"sasl.mechanism": "SCRAM-SHA-512"}, None, pylog.StorageError, "mechanism"),
        ({"ssl.ca.location": "probe"}, 3, pylog.Unavailable, "certificate verify failed"),
        ({"security.protocol": "SASL_PLAINTEXT"}, 1, pylog.Unavailable, "reach a broker"),
    ],
    ids=["password", "mechanism", "authority", "protocol"],
)
def test_being_turned_away_gives_the_reason_and_no_secret(
    broker, credentials, caplog, capfd, change, timeout, error, message
):
    caplog.set_level(logging.DEBUG)
    config = {**credentials, **change}
    with pytest.raises(error, match=message) as caught:
        pylog.open(broker.url_for("SASL_SSL"), timeout=timeout, kafka_config=config)
    assert config["sasl.password"] not in "".join(traceback.format_exception(caught.value))
    assert config["sasl.password"] not in caplog.text
    assert capfd.readouterr().err == ""

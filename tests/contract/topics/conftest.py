"""Every test here runs twice: on a directory, and on a Kafka cluster."""

import pytest


@pytest.fixture
def store(any_store):
    return any_store


@pytest.fixture
def topic(store, unique):
    return store.create_topic(unique("events"))

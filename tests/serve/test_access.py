"""Who gets in. Whatever listens beyond loopback does so in a network namespace of its own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import kafka
import pytest
from confluent_kafka import Producer

import pylog
from pylog._native import linux
from pylog._serve import limits
from pylog._serve.protocol.errors import Code
from pylog._serve.security import users
from pylog._serve.security.access import Rules
from tests.support.broker_files import numbered, write_segment
from tests.support.command_line import run
from tests.support.stored import values_of
from tests.support.wire import ServerProcess, Wire, frame
from tools.kafka import TOPICS, run_tool

NOBODY = 65534
OUTSIDE = "192.0.2.1"  # Reserved for examples. It exists only in a test's own namespace.
NAME, PASSWORD = "ann=,x", "pässword"


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """The arguments for a server with users and TLS."""
    home = tmp_path_factory.mktemp("secrets")
    files = {name: home / name for name in ("users", "tls_cert", "tls_key")}
    for name in NAME, "plain":  # kafka-python does not escape a name.
        users.add(files["users"], name, PASSWORD)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = f"subjectAltName=IP:127.0.0.1,IP:{OUTSIDE}"
    outputs = "-out", files["tls_cert"], "-keyout", files["tls_key"], "-addext", names
    subprocess.run([*command.split(), *outputs], check=True, capture_output=True)
    return files


def login_settings(address, certificate, mechanism="SCRAM-SHA-256"):
    return {
        "bootstrap.servers": address,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(certificate),
        "sasl.mechanism": mechanism,
        "sasl.username": NAME,
        "sasl.password": PASSWORD,
    }


def guess(wire, name="ann=3D=2Cx"):
    """Try to log in with a wrong proof. Gives the challenge, less its nonce, and the answer."""
    wire.call("sasl_handshake", mechanism="SCRAM-SHA-256")
    challenge = wire.call("sasl_authenticate", auth_bytes=f"n,,n={name},r=abc".encode()).auth_bytes
    nonce, _, rest = challenge.partition(b",")
    final = b"c=biws,%b,p=%b=" % (nonce, b"A" * 43)
    return rest, wire.call("sasl_authenticate", auth_bytes=final)


@pytest.mark.parametrize("mechanism", users.MECHANISMS)
def test_both_python_clients_log_in_over_tls(store, topic, secrets, mechanism):
    with pylog.serve(store, **secrets) as server:
        producer = Producer(login_settings(server.address, secrets["tls_cert"], mechanism))
        producer.produce("events", bytes(500_000))
        assert producer.flush(30) == 0
        other = kafka.KafkaProducer(
            bootstrap_servers=server.address,
            security_protocol="SASL_SSL",
            ssl_cafile=str(secrets["tls_cert"]),
            sasl_mechanism=mechanism,
            sasl_plain_username="plain",
            sasl_plain_password=PASSWORD,
        )
        other.send("events", b"b").get(30)
        other.close()
    assert values_of(topic) == [bytes(500_000), b"b"]


def test_java_logs_in_over_tls(real_kafka, store, topic, secrets, tmp_path):
    users.add(listed := tmp_path / "users", "java", "secret")
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    (properties := tmp_path / "client.properties").write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.truststore.type=PEM\n"
        f"ssl.truststore.location={secrets['tls_cert']}\n"
        f'sasl.jaas.config={module} required username="java" password="secret";\n'
    )
    with pylog.serve(store, **secrets | {"users": listed}) as server:
        where = "--bootstrap-server", server.address, "--command-config", properties
        assert run_tool(TOPICS, *where, "--list").stdout.split() == ["events"]


def test_nothing_is_answered_before_a_login_has_succeeded(store, secrets, connect, monkeypatch):
    with pylog.serve(store, users=secrets["users"]) as server:
        eager, halfway, wrong, large = (connect(server) for _ in range(4))
        halfway.call("sasl_handshake", mechanism="SCRAM-SHA-256")
        halfway.call("sasl_authenticate", auth_bytes=b"n,,n=ann=3D=2Cx,r=abc")
        assert guess(wrong)[1].error_code == Code.sasl_authentication_failed
        large.socket.sendall((1 << 20).to_bytes(4))
        for wire in eager, halfway:
            wire.send("metadata", topics=[{"name": "new"}])
        assert all(wire.is_closed() for wire in (eager, halfway, wrong, large))
        monkeypatch.setattr(limits, "LOGIN_TIME", 0.1)
        assert connect(server).is_closed()
    assert store.topics() == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-5],
        lambda text: text.replace(str(users.ITERATIONS), "Infinity", 1),
        lambda text: text.replace(str(users.ITERATIONS), "0", 1),
        lambda text: text.replace('"stored_key": "', '"stored_key": "00', 1),
        lambda text: "[" * 100_000,
    ],
)
def test_a_damaged_file_of_users_is_refused_by_name(store, secrets, tmp_path, spoil):
    (listed := tmp_path / "users").write_text(spoil(secrets["users"].read_text()))
    with pytest.raises(ValueError, match="is not a file of users"):
        pylog.serve(store, port=0, users=listed)


def test_a_login_does_not_tell_which_users_exist(store, secrets, connect, caplog):
    with pylog.serve(store, users=secrets["users"]) as server:
        real, absent, again = (guess(connect(server), x) for x in ("ann=3D=2Cx", "\x1b", "\x1b"))
    assert absent[0] == again[0] != real[0] and len(absent[0]) == len(real[0])
    assert vars(absent[1]) == vars(real[1])
    assert caplog.messages and all(message.isprintable() for message in caplog.messages)


def test_an_address_is_barred_for_a_while_after_failed_logins(store, secrets, connect, monkeypatch):
    with pylog.serve(store, users=secrets["users"]) as server:
        for _ in range(limits.FAILED_LOGINS):
            guess(connect(server))
        assert connect(server).is_closed()
        monkeypatch.setattr(limits, "FAILED_LOGINS_TIME", 0)
        assert connect(server).call("api_versions").api_keys


def test_a_stranger_gives_way_when_the_server_is_full(store, secrets, connect, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 1)
    with pylog.serve(store, users=secrets["users"]) as server:
        stranger, newcomer = connect(server), connect(server)
        assert stranger.is_closed() and newcomer.call("api_versions").api_keys


@pytest.mark.parametrize("address", ["0.0.0.0", "::", OUTSIDE, "::ffff:192.0.2.1"])
def test_any_address_but_loopback_needs_users_and_tls_or_a_waiver(address):
    """The rule alone, so that nothing listens even if it is broken."""
    for given in (None, None, None), ("users", None, None), (None, "cert", "key"):
        with pytest.raises(ValueError, match="allow-anyone"):
            Rules(*given, allow_anyone=False).check(address)
        Rules(*given, allow_anyone=True).check(address)
    Rules("users", "cert", "key", allow_anyone=False).check(address)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_peer_is_known_by_its_socket_only_while_it_has_that_open(host):
    try:
        listening = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
    except OSError:
        pytest.skip(f"this machine has no {host}")
    client = socket.create_connection(listening.getsockname()[:2])
    with listening, listening.accept()[0] as accepted:
        assert linux.user_of(accepted) == os.geteuid()
        client.close()  # The kernel now says that it is root's.
        with pytest.raises(ConnectionResetError):
            linux.user_of(accepted)


def admits_stranger(server, children):
    """Whether the user `nobody` gets an answer."""

    def visit():
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        with socket.socket() as client, suppress(ConnectionError):
            client.connect(("127.0.0.1", int(server.address.split(":")[1])))
            client.sendall(request)
            os._exit(0 if client.recv(4) else 7)
        os._exit(7)

    request = frame("api_versions")
    return {0: True, 7: False}[children.run(visit)]


@pytest.mark.parametrize(
    ("home_mode", "umask", "readonly", "gets_in"),
    [
        (0o755, 0o022, False, False),
        (0o755, 0o022, True, True),
        (0o755, 0o077, True, False),
        (0o755, 0o000, False, True),
        (0o700, 0o000, False, False),
    ],
)
def test_another_local_user_gets_in_only_with_the_rights_to_the_files(
    superuser, children, home, home_mode, umask, readonly, gets_in
):
    home.chmod(home_mode)
    before = os.umask(umask)
    try:
        with pylog.open(path := home / "store") as store:
            store.create_topic("events").append(b"secret")
        with pylog.open(path, readonly=readonly) as store, pylog.serve(store) as server:
            assert admits_stranger(server, children) == gets_in
    finally:
        os.umask(before)


@pytest.fixture
def home():
    """A directory that any user can reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as made:
        os.chmod(made, 0o755)
        yield Path(made)


def test_moving_a_served_store_opens_it_to_no_other_user(superuser, children, home):
    with pylog.open(path := home / "store") as store, pylog.serve(store) as server:
        path.chmod(0o700)
        path.rename(home / "moved")
        assert not admits_stranger(server, children)
        path.mkdir()
        path.chmod(0o777)
        assert not admits_stranger(server, children)


@pytest.mark.parametrize("private", ["disk", "disk/events-0/00000000000000000000.log"])
def test_the_rights_to_files_behind_a_link_count_too(superuser, children, home, private):
    write_segment(home / "disk", 0, numbered(0))
    (path := home / "broker").mkdir()
    (path / "events-0").symlink_to(home / "disk/events-0")
    (path / "loop").symlink_to(path)
    subprocess.run(["chmod", "-R", "a+rX", home], check=True)
    with pylog.open(path, readonly=True) as store, pylog.serve(store) as server:
        assert admits_stranger(server, children)
        (home / private).chmod(0o700)
        assert not admits_stranger(server, children)


def _in_namespace(path, users_file, certificate, key):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(f"ip link set lo up && ip address add {OUTSIDE} dev lo", shell=True, check=True)
    everywhere, tls = ("--host", "0.0.0.0"), ("--tls-cert", certificate, "--tls-key", key)

    def from_outside(server):
        return f"{OUTSIDE}:{server.address.split(':')[1]}"

    with ServerProcess(path) as server, pytest.raises(ConnectionRefusedError):
        Wire(from_outside(server))
    for partial in (), ("--users", users_file), tls:
        assert "--allow-anyone" in run("serve", path, *everywhere, *partial, status=2).err
    with ServerProcess(path, *everywhere, "--allow-anyone") as server:
        wire = Wire(from_outside(server))
        assert wire.call("metadata", topics=[{"name": "events"}]).brokers[0].host == OUTSIDE
    with ServerProcess(path, *everywhere, "--users", users_file, *tls) as server:
        (plain := Wire(from_outside(server))).send("api_versions")
        with suppress(ConnectionResetError):
            assert plain.socket.recv(1) in (b"", b"\x15")  # Nothing, or TLS's alert.
        producer = Producer(login_settings(from_outside(server), certificate))
        producer.produce("events", b"from outside")
        assert producer.flush(30) == 0


@pytest.mark.slow
def test_other_machines_get_in_only_with_a_login_over_tls_or_by_a_waiver(path, secrets):
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    can_isolate = shutil.which("ip") and not subprocess.call([*isolated, "true"])
    if not (can_isolate or os.environ.get("CI")):
        pytest.skip("this needs iproute2, and the right to make a network namespace")
    code = "import sys, tests.serve.test_access as test; test._in_namespace(*sys.argv[1:])"
    command = [*isolated, sys.executable, "-c", code, path, *secrets.values()]
    subprocess.run(command, check=True, timeout=120, cwd=Path(__file__).parents[2])
    with pylog.open(path) as store:
        assert values_of(store.topic("events")) == [b"from outside"]

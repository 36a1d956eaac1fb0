"""Certificates, proxies and throttling, against servers on loopback."""

import asyncio
import contextlib
import json
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from bridge.k8s import api as api_module
from bridge.k8s.api import Api, KubeError, RejectedError
from bridge.k8s.credentials import log_in
from bridge.k8s.proxy import proxy_for

PEM = serialization.Encoding.PEM
HOST = "api.invalid"


class Authority:
    """Like an old cluster's: its certificates have no key identifiers."""

    def __init__(self, directory):
        self.directory, self.key = directory, ec.generate_private_key(ec.SECP256R1())
        self.file = directory / "ca.crt"
        self.file.write_bytes(self._sign("ca", self.key, x509.BasicConstraints(True, None)))

    def _sign(self, name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "ca"))
        now, day = datetime.now(UTC), timedelta(days=1)
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - day, now + day
        )
        return (
            draft.add_extension(extension, True).sign(self.key, hashes.SHA256()).public_bytes(PEM)
        )

    def issue(self, name, stem):
        key = ec.generate_private_key(ec.SECP256R1())
        files = self.directory / f"{stem}.crt", self.directory / f"{stem}.key"
        names = x509.SubjectAlternativeName([x509.DNSName(HOST)])
        files[0].write_bytes(self._sign(name, key, names))
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        files[1].write_bytes(key.private_bytes(PEM, *plain))
        return files


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def connect(authority, tmp_path):
    """Serves `handler` over TLS, and logs in to it through a kubeconfig."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("server", "server"))
    tls.load_verify_locations(authority.file)
    tls.verify_mode = ssl.CERT_OPTIONAL

    @contextlib.asynccontextmanager
    async def connect(handler, user=None, host="127.0.0.1"):
        server = RawTestServer(handler, host="127.0.0.1")
        await server.start_server(ssl=tls)
        cluster = {
            "server": f"https://{host}:{server.port}",
            "certificate-authority": str(authority.file),
            "tls-server-name": HOST,
        }
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(20):
            stack.push_async_callback(server.close)
            login = await log_in(str(file))
            api = Api(login.client, login.refresh)
            stack.push_async_callback(api.close)
            yield api

    return connect


async def who(request):
    certificate = request.transport.get_extra_info("peercert")
    return web.json_response({"name": certificate and certificate["subject"][0][0][1]})


@pytest.fixture
def strict_python(monkeypatch):
    """Gives any Python the default of 3.13."""
    usual = ssl.create_default_context

    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


async def test_an_old_ca_is_accepted_and_a_wrong_one_is_not(connect, strict_python, tmp_path):
    async with connect(who) as api:
        assert await api.call("GET", "/") == {"name": None}
    Authority(tmp_path)
    async with connect(who) as api:
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            await api.call("GET", "/")


@pytest.fixture
def renewing(monkeypatch):
    monkeypatch.setattr(api_module, "_REFRESH_SECONDS", 0)


async def test_rotated_files_are_used_and_an_open_watch_goes_on(connect, authority, renewing):
    certificate, key = authority.issue("first", "user")
    rotated = asyncio.Event()

    async def handler(request):
        if request.path != "/watch":
            return await who(request)
        await (response := web.StreamResponse()).prepare(request)
        await rotated.wait()
        await response.write(b'{"still": "open"}\n')
        return response

    user = {"client-certificate": str(certificate), "client-key": str(key)}
    async with connect(handler, user) as api:
        first = api._client.rest_client.pool_manager
        async with api.stream("/watch", {}, 20) as events:
            new_certificate, new_key = authority.issue("second", "next")
            new_certificate.replace(certificate)
            assert await api.call("GET", "/") == {"name": "first"}  # the pair does not match yet
            new_key.replace(key)
            assert await api.call("GET", "/") == {"name": "second"}
            rotated.set()
            assert [event async for event in events] == [{"still": "open"}]
        assert first.closed


async def test_an_exec_plugins_new_certificate_is_used(connect, authority, renewing, tmp_path):
    version, output = "client.authentication.k8s.io/v1", tmp_path / "credential"

    def issue(name):
        certificate, key = (file.read_text() for file in authority.issue(name, "user"))
        status = {"clientCertificateData": certificate, "clientKeyData": key}
        output.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        )

    issue("first")
    user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(output)]}}
    async with connect(who, user) as api:
        assert await api.call("GET", "/") == {"name": "first"}
        old_key = Path(api._client.configuration.key_file)
        issue("second")
        assert await api.call("GET", "/") == {"name": "second"}
    assert not await asyncio.to_thread(old_key.exists)


class Replies:
    """Each is a status and a Retry-After. The last is repeated."""

    def __init__(self, *replies):
        self.replies, self.times = list(replies), []

    async def __call__(self, request):
        self.times.append(time.monotonic())
        status, after = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        body, headers = {"kind": "Status", "message": str(status)}, {"Retry-After": after}
        return web.json_response(body, status=status, headers=headers if after else {})


async def test_retry_after_is_obeyed(connect):
    async with connect(replies := Replies((429, "1"), (503, "0"), (200, ""))) as api:
        assert (await api.call("POST", "/", {}))["message"] == "200"

    assert replies.times[1] - replies.times[0] >= 1


@pytest.mark.parametrize(
    ("path", "reply", "tries"),
    [
        ("/", (429, "0"), 11),
        ("/", (429, "9" * 5000), 1),
        ("/", (429, ""), 1),
        ("/", (503, "Wed, 21 Oct 2026 07:28:00 GMT"), 1),
        ("/", (403, "0"), 1),
        ("/pods/p/binding", (429, "0"), 1),
    ],
    ids=["endless", "too long", "no header", "a date", "a refusal", "a bind"],
)
async def test_retries_are_bounded(connect, monkeypatch, path, reply, tries):
    if reply[1].startswith("9"):
        monkeypatch.setattr(api_module, "_RETRY_WITHIN", 0.1)
    async with connect(replies := Replies(reply)) as api:
        with pytest.raises(KubeError, match=str(reply[0])):
            await api.call("POST", path, {})

    assert len(replies.times) == tries


async def test_a_write_is_not_retried_once_the_lease_is_lost(connect):
    async with connect(replies := Replies((429, "0"), (200, ""))) as api:
        api.may_write = lambda: not replies.times
        with pytest.raises(KubeError, match="no longer the leader"):
            await api.call("PATCH", "/", {})

    assert len(replies.times) == 1


@pytest.mark.parametrize(("first", "certain"), [(429, True), (504, False)])
async def test_a_conflict_proves_nothing_after_a_try_that_may_have_written(connect, first, certain):
    async with connect(Replies((first, "0"), (409, ""))) as api:
        with pytest.raises(KubeError, match="409") as caught:
            await api.call("PATCH", "/", {})

    assert isinstance(caught.value, RejectedError) == certain


async def test_the_proxy_of_the_environment_is_asked_for_a_tunnel(connect, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "10.96.0.0/12")
        async with connect(who, host=HOST) as api:
            with pytest.raises(KubeError, match="403"):
                await api.call("GET", "/")

    assert asked[0].startswith(f"CONNECT {HOST}:".encode())


@pytest.mark.parametrize(
    ("password", "answer", "says"),
    [
        ("madeUp", b"HTTP/1.1 503 Service Unavailable\r\n\r\n", "the proxy answers 503"),
        ("madeUp", b"not HTTP\r\n\r\n", "cannot reach"),
        ("madeUp", b"", "cannot reach"),
        ("madeUp/unescaped", b"", "not a valid URL"),
    ],
)
async def test_no_error_shows_the_proxys_password(connect, monkeypatch, password, answer, says):
    async def fail(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(fail, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://bob:{password}@127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "10.96.0.0/12")
        async with connect(who, host=HOST) as api:
            with pytest.raises(KubeError) as caught:
                await api.call("GET", "/")

    assert "madeUp" not in str(caught.value)
    assert says in str(caught.value)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.9:6443 [::1]", "10.96.0.1 example.org"),
        ("a, * ", "10.96.0.1 example.org", ""),
        ("x, 10.96.0.0/12", "10.96.0.1 10.111.255.255:6443 [::ffff:10.96.0.1]", "10.112.0.1 y"),
        ("10.96.0.7/12", "10.96.0.1", "[fd00::1]"),
        ("fd00::/8", "[fd00::1]:6443", "[fe00::1] 10.96.0.1"),
        ("10.96.0.1", "10.96.0.1:6443", "10.96.0.10 110.96.0.1"),
        ("10.96.0.1:443", "10.96.0.1", "10.96.0.1:6443"),
        ("fd00:0::1,[fd00::2]:6443", "[fd00::1] [fd00::2]:6443", "[fd00::2]"),
        ("Example.org", "example.org api.EXAMPLE.org", "anexample.org"),
        (".example.org", "api.example.org", "example.org"),
        ("*.example.org:6443", "api.example.org:6443", "example.org:6443 api.example.org"),
        (",:443,[],10.0.0.0/99,/,.0.1", "", "10.0.0.1 example.org"),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(no_proxy, direct, proxied):
    environment = {"https_proxy": "http://proxy:3128", "NO_PROXY": no_proxy}
    hosts = f"{direct} {proxied}".split()

    assert [h for h in hosts if proxy_for(f"https://{h}", environment)] == proxied.split()


def test_upper_case_wins_and_each_scheme_has_its_variable():
    environment = {"HTTPS_PROXY": "upper:1", "https_proxy": "lower:1", "HTTP_PROXY": ""}

    assert proxy_for("https://example.org", environment) == "http://upper:1"
    assert proxy_for("http://example.org", environment) is None


@given(st.text("019af.:/[]*%, "), st.ip_addresses(), st.integers(0, 32))
def test_no_other_entry_hides_a_range(noise, address, bits):
    environment = {"HTTPS_PROXY": "proxy", "NO_PROXY": f"{noise},{address}/{bits}"}
    host = address if address.version == 4 else f"[{address}]"

    if not getattr(address, "ipv4_mapped", None):
        assert proxy_for(f"https://{host}", environment) is None

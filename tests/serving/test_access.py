"""These send headers to an application in this process. No name or address is contacted."""

import pytest

from metadelta import MetaDeltaError
from metadelta.serving.access import Access

TOKEN = "a-token-for-these-tests"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_token_unless_it_has_another_name(host):
    assert Access.of(host, [], None).token is None
    assert Access.of(host, ["shop.test"], None).token


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.test"])
def test_any_other_address_gets_a_token_of_its_own(host):
    assert len({Access.of(host, [], None).token for _ in range(2)} - {None}) == 2
    assert Access.of(host, [], TOKEN).token == TOKEN


@pytest.mark.parametrize(
    ("names", "token"), [([], ""), ([], "short"), ([], "é" * 20), (["*"], None), (["a:80"], None)]
)
def test_weak_tokens_and_unclear_names_are_refused(names, token):
    with pytest.raises(MetaDeltaError):
        Access.of("127.0.0.1", names, token)


def test_foreign_host_names_are_refused(connect):
    def status(client, host):
        return client.get("/health", headers={"Host": host}).status_code

    local, shared = connect(), connect(access=Access.of("0.0.0.0", ["Shop.test"], TOKEN))
    for host in ["localhost", "LOCALHOST:1", "127.0.0.1:8000", "[::1]:8000"]:
        assert (status(local, host), status(shared, host)) == (200, 200), host
    for host in ["shop.test:8000", "192.0.2.1"]:
        assert (status(local, host), status(shared, host)) == (403, 200), host
    for host in ["", "other.test", "localhost.other.test", "127.0.0.1.test", "a.test@localhost"]:
        assert (status(local, host), status(shared, host)) == (403, 403), host


def test_other_sites_pages_cannot_read_or_teach(connect, model, folder):
    client, saved = connect(folder), model.read_bytes()
    photo = client.get("/teach").json()["photo"]
    origins = ["http://other.test", "http://localhost:8001", "http://localhost", "null"]
    sites = [{"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")]
    for headers in [*({"Origin": origin} for origin in origins), *sites]:
        responses = [
            client.put(f"/teach/{photo['id']}", json={"label": "x"}, headers=headers),
            client.post("/predict", headers=headers),
            client.get(photo["image"], headers=headers | {"Sec-Fetch-Dest": "document"}),
            client.get("/", headers=headers | {"Sec-Fetch-Dest": "iframe"}),
        ]
        assert [response.status_code for response in responses] == [403] * 4, headers
    assert model.read_bytes() == saved
    own = {"Origin": "http://localhost:8000", "Sec-Fetch-Site": "same-origin"}
    assert client.get("/teach", headers=own).status_code == 200
    link = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status_code == 200
    assert "frame-ancestors 'none'" in link.headers["Content-Security-Policy"]


def test_every_route_but_the_health_check_needs_the_token(connect, folder):
    client = connect(folder, Access.of("0.0.0.0", [], TOKEN))
    paths = client.get("/openapi.json").json()["paths"]
    assert "/teach/{id}" in paths and paths.pop("/health")
    wrong = [b"", b"Bearer", b"Bearer \xe9", f"Bearer {TOKEN}x", f"Basic {TOKEN}"]
    for path, methods in paths.items():
        for method in methods:
            for value in [*wrong, right := f"Bearer {TOKEN}"]:
                response = client.request(method, path, headers={"Authorization": value})
                assert (response.status_code == 401) == (value != right), (method, path, value)
    assert client.get("/health").json() == {"status": "ok"}

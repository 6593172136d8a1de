"""Which proxy the environment names for a server. Nothing here opens a connection."""

import pytest

from pyinformer.client.endpoint import Endpoint

# Each row has a server's host and port, NO_PROXY, and whether the proxy is used.
CASES = [
    ("api.corp.test:6443", "", True),
    ("api.corp.test:6443", "*", False),
    ("api.corp.test:6443", "other.test, * ", False),
    ("api.corp.test:6443", "*.corp.test", False),
    ("api.corp.test:6443", "other.test, .corp.test", False),
    ("api.corp.test:6443", "CORP.test", False),
    ("API.corp.test:6443", "api.corp.test", False),
    ("api.corp.test:6443", "api.corp.test:6443", False),
    ("api.corp.test:6443", "*.corp.test:6443", False),
    ("api.corp.test:6443", "api.corp.test:", False),
    ("api.corp.test", "api.corp.test:443", False),
    ("api.corp.test:6443", "api.corp.test:443", True),
    ("api.corp.test:6443", "*corp.test,api.*,orp.test,:6443,*:6443,,", True),
    ("api.corp.test:6443", "other.test corp.test", True),
    ("api.corp.test:6443", "https://api.corp.test", True),
    ("corp.test:6443", ".corp.test,*.corp.test", True),
    ("api.xn--bcher-kva.test", "bücher.test", False),
    ("192.0.2.1:6443", "192.0.2.1", False),
    ("192.0.2.1:6443", "192.0.2.1:6443", False),
    ("192.0.2.1:6443", "192.0.2.1:443,.2.1,192.0.2.*,192.0.2.0/255.255.255.0", True),
    ("192.0.2.1:6443", "192.0.2.9/24", False),
    ("192.0.2.1:6443", "192.000.002.0/24", False),
    ("192.0.2.1:6443", "::ffff:192.0.2.1", False),
    ("192.0.2.1:6443", "198.51.100.0/24,2001:db8::/32", True),
    ("[2001:db8::1]:6443", "192.0.2.0/24,2001:db8::/32", False),
    ("[2001:db8::1]:6443", "2001:DB8:0::1", False),
    ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
    ("[2001:db8::1]:6443", "[2001:db8::1]:443,[2001:db8::1]", True),
    ("localhost:6443", "", False),
    ("127.0.0.1:6443", "", False),
    ("[::1]:6443", "", False),
]


@pytest.mark.parametrize(("address", "no_proxy", "proxied"), CASES)
def test_no_proxy(monkeypatch, address, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Endpoint(f"https://{address}").proxy == ("http://proxy.test:3128" if proxied else None)


def test_capitals_win_unless_empty_and_each_scheme_has_its_variable(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://lower.test")
    monkeypatch.setenv("HTTPS_PROXY", "")
    assert Endpoint("https://api.test").proxy == "http://lower.test"
    monkeypatch.setenv("HTTPS_PROXY", "http://upper.test")
    assert Endpoint("https://api.test").proxy == "http://upper.test"
    assert Endpoint("http://api.test").proxy is None
    monkeypatch.setenv("no_proxy", "api.test")
    assert Endpoint("https://api.test").proxy is None
    assert Endpoint("https://api.test", proxy="http://own.test").proxy == "http://own.test"

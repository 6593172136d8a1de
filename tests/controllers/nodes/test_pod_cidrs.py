"""Choosing a node's pod CIDRs, and the flags that govern it."""

from ipaddress import ip_network
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcm import command_line
from kcm.catalogue.entry import Skipped
from kcm_controllers.nodes.nodeipam import CidrSet
from kcm_controllers.nodes.nodeipam.allocator import CidrAllocator, NoCidrAvailable
from pyinformer import Indexer
from pyinformer.api.core.v1 import Node
from pyinformer.client import ConfigError


def pool(network, size, *excluded):
    return CidrSet(ip_network(network), size, map(ip_network, excluded))


class Cluster:
    def __init__(self, *pools):
        self.allocator, self.cache = CidrAllocator(pools), Indexer()
        self.cache.add_index(self.allocator.index.name, self.allocator.index.values)

    def show(self, name, *cidrs, uid="1"):
        node = Node.from_dict({"metadata": {"name": name, "uid": uid}, "spec": {"podCIDRs": cidrs}})
        self.cache.put(node)
        return node

    def ask(self, name, uid="1"):
        try:
            return ",".join(map(str, self.allocator.reserve(self.show(name, uid=uid), self.cache)))
        except NoCidrAvailable:
            return None


@pytest.mark.parametrize(
    ("range_", "existing", "given_out"),
    [
        (("10.0.0.0/23", 24), [], ["10.0.0.0/24", "10.0.1.0/24", None]),
        (("10.0.0.0/24", 24), [], ["10.0.0.0/24", None]),
        (("10.0.0.0/22", 24, "10.0.1.16/28"), ["10.0.0.0/24"], ["10.0.2.0/24"]),
        (("10.0.0.0/22", 24, "10.0.0.0/8"), [], [None]),
        (("10.0.0.0/22", 24, "9.0.0.0/8", "11.0.0.0/8", "::/0"), [], ["10.0.0.0/24"]),
        (("10.0.0.0/22", 24), ["10.0.0.0/23", "10.0.2.128/25"], ["10.0.3.0/24", None]),
        (("10.0.0.0/22", 24), ["010.000.00.0/24", "10.0.1.7/24"], ["10.0.2.0/24"]),
        (("fd00::/48", 64), ["fd00:0000::/64"], ["fd00:0:0:1::/64", "fd00:0:0:2::/64"]),
        (("fd00::/8", 128, "fd00::/9"), ["fd80::/10"], ["fdc0::/128", "fdc0::1/128"]),
        (("fd00::/8", 120), ["fd00::/8"], [None]),
    ],
)
def test_blocks(range_, existing, given_out):
    cluster = Cluster(pool(*range_))
    for number, cidr in enumerate(existing):
        cluster.show(f"old-{number}", cidr)
    assert [cluster.ask(f"new-{number}") for number in range(len(given_out))] == given_out


def test_a_released_block_is_reused_last():
    cluster = Cluster(pool("10.0.0.0/22", 24))
    cluster.show("a", cluster.ask("a"))
    cluster.cache.delete("a")
    assert [cluster.ask(name) for name in "bcde"] == [f"10.0.{i}.0/24" for i in (1, 2, 3, 0)]


@pytest.mark.parametrize(
    "end",
    [
        lambda cluster: cluster.cache.delete("a"),
        lambda cluster: cluster.show("a", uid="2"),
        lambda cluster: cluster.show("a", "192.0.2.0/24"),
    ],
)
def test_a_promise_stands_until_its_write_cannot_land(end):
    cluster = Cluster(pool("10.0.0.0/24", 24))
    assert [cluster.ask(name) for name in "aba"] == ["10.0.0.0/24", None, "10.0.0.0/24"]
    end(cluster)
    assert cluster.ask("b") == "10.0.0.0/24"


def test_a_family_that_has_run_out_wastes_nothing_of_the_other():
    cluster = Cluster(pool("fd00::/62", 64), pool("10.0.0.0/24", 24))
    assert [cluster.ask(name) for name in "abc"] == ["fd00::/64,10.0.0.0/24", None, None]
    cluster.cache.delete("a")
    assert cluster.ask("c") == "fd00:0:0:1::/64,10.0.0.0/24"


@settings(derandomize=True, max_examples=60, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["ask", "ask", "land", "go"]), st.sampled_from("abcdefgh")),
        max_size=60,
    )
)
def test_no_block_is_held_twice_and_none_is_lost(steps):
    services = "10.0.2.0/23"
    cluster, held = Cluster(pool("10.0.0.0/21", 24, services)), {}
    for number, (step, name) in enumerate(steps):
        if step == "ask" and name not in held:
            cidr = cluster.ask(name, uid=str(number))
            assert (cidr is None) == (len(held) == 6)
            held |= {name: cidr} if cidr else {}
        elif step == "land" and name in held:
            cluster.show(name, held[name], uid=cluster.cache.get(name).uid)
        elif step == "go":
            cluster.cache.delete(name)
            held.pop(name, None)
        networks = map(ip_network, [services, *held.values()])
        assert not any(a.overlaps(b) for a, b in combinations(networks, 2))


def create(arguments):
    parsed = command_line.parse(["--controllers=nodeipam", *arguments.split()])
    return parsed.controllers[0].create(parsed.options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs --cluster-cidr"),
        ("--cluster-cidr=10.0.0.0/25", "for 10.0.0.0/25 must be from 25 to 32, not 24"),
        ("--cluster-cidr=10.0.0.0/8 --node-cidr-mask-size=64", "from 8 to 32, not 64"),
        ("--cluster-cidr=fd00::/48 --node-cidr-mask-size-ipv6=40", "from 48 to 128, not 40"),
        ("--cluster-cidr=10.0.0.0/8,fd00::/48 --node-cidr-mask-size=24", "dual-stack"),
        ("--cluster-cidr=10.0.0.0/8 --node-cidr-mask-size-ipv6=64", "needs an IPv6 range"),
        ("--cluster-cidr=10.0.0.0/8 --cidr-allocator-type=CloudAllocator", "must be RangeAlloc"),
    ],
)
def test_flags_that_cannot_work(arguments, message):
    with pytest.raises(ConfigError, match=message):
        create(f"--allocate-node-cidrs {arguments}")
    with pytest.raises(Skipped):
        create(arguments)

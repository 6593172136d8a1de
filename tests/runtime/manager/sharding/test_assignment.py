import itertools
import random
from collections import Counter

import pytest

from pyinformer.runtime import Sharding
from pyinformer.runtime.manager.sharding.assignment import (
    TASKS,
    LeaseTable,
    MemberStep,
    fair_shares,
)
from pyinformer.runtime.manager.sharding.shards import HeldShards

DURATION, DEADLINE, PERIOD = 15, 10, 2


def names(count):
    return frozenset(f"replica-{n}" for n in range(count))


@pytest.mark.parametrize(("shards", "members"), [(16, 4), (16, 3), (3, 10), (256, 100), (1, 1)])
def test_shares_differ_by_at_most_one(shards, members):
    load = Counter(fair_shares(shards, names(members)))
    counts = [load[name] for name in names(members)]
    assert sum(counts) == shards
    assert max(counts) - min(counts) <= 1


def test_a_join_moves_few_shards():
    moved = least = 0
    for members in range(2, 20):
        before, after = fair_shares(128, names(members)), fair_shares(128, names(members + 1))
        moved += sum(a != b for a, b in zip(before, after, strict=True))
        least += 128 / (members + 1)
    assert moved < 2 * least


def test_a_key_has_the_same_shard_in_every_release():
    def shards_of(by_namespace):
        held = HeldShards(16, by_namespace, lambda: None)
        return [held.shard_of(key) for key in ("shop/a", "shop/b", "shop", "blog/a")]

    assert (shards_of(True), shards_of(False)) == ([6, 6, 6, 9], [15, 3, 6, 0])


@pytest.mark.parametrize(
    "arguments",
    [{"shards": 0}, {"shards": 1025}, {"shards": 2.5}, {"by": "uid"}, {"renew_deadline": 20}],
)
def test_bad_settings_are_refused(arguments):
    with pytest.raises(ValueError, match=r"shards must be|sharding is by|renew deadline"):
        Sharding(**{"shards": 4, **arguments})


class Leases:
    """Conditional writes in one order, which is all that the logic asks of the server."""

    def __init__(self):
        self.current, self.history = {}, []

    def write(self, name, version, holder):
        """A holder of None deletes the Lease."""
        if self.current.get(name, ("", ""))[0] != version:
            return False
        self.current[name] = str(len(self.history) + 1), holder
        self.history.append((name, *self.current[name]))
        if holder is None:
            del self.current[name]
        return True


class Replica:
    def __init__(self, name, leases, shards, now):
        self.name, self.leases = name, leases
        self.table = LeaseTable(name, shards, DURATION)
        self.working, self.frozen_until, self.own_write = set(), 0, 0
        leases.write(name, "", name)
        self.deadline, self.seen = now + DEADLINE, len(leases.history)
        for each, (version, holder) in leases.current.items():
            self.see(each, version, holder, now)

    def see(self, name, version, holder, now):
        if isinstance(name, int) and holder is None:
            self.table.see_shard_deleted(name)
        elif isinstance(name, int):
            self.table.see_shard(name, holder, version, now)
        elif holder is None:
            self.table.see_member_deleted(name, now)
        else:
            self.table.see_member(name, version, not holder, DURATION, now)

    def renew(self, now):
        version, holder = self.leases.current.get(self.name, ("", ""))
        is_renewed = holder and self.leases.write(self.name, version, holder)
        self.deadline = now + DEADLINE if is_renewed else 0

    def act(self, now, chance, roughness):
        """The view lags by any amount, and a write or its reply may be lost."""
        history = self.leases.history
        end = chance.randint(self.seen, len(history)) if roughness else len(history)
        for event in history[self.seen : end]:
            self.see(*event, now)
        self.seen = end
        if self.seen < self.own_write:
            return
        for step in list(self.table.steps(self.working, now)):
            if step.action in ("release", "abandon"):
                assert step.action == "release"
                self.working.discard(step.shard)
            holder = {"claim": self.name, "delete": None}.get(step.action, "")
            if chance.random() < roughness or not self.leases.write(step[1], step.version, holder):
                continue
            if chance.random() >= roughness:
                self.own_write = len(history)
                if step.action == "claim" and not isinstance(step, MemberStep):
                    self.working.add(step.shard)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_hundred_replicas_never_share_a_shard_and_end_with_fair_shares(seed):
    chance, leases, shards, numbers = random.Random(seed), Leases(), 128, itertools.count()
    replicas, moves, last_holders = [], 0, {}
    for now in range(0, 110, PERIOD):
        roughness = 0.1 if now < 70 else 0
        while len(replicas) < 100 and (roughness or now == 70):
            replicas.append(Replica(f"r{next(numbers)}", leases, shards, now))
        for replica in chance.sample(replicas, 3) if roughness and now % 8 == 4 else ():
            fate = chance.choice(["killed", "stopped", "frozen", "frozen", "deleted"])
            version = leases.current.get(replica.name, ("",))[0]
            if fate == "frozen":
                replica.frozen_until = now + chance.randint(2, 20)
            elif fate == "deleted" and version:
                leases.write(replica.name, version, None)
            elif version:
                replicas.remove(replica)
                if fate == "stopped":
                    leases.write(replica.name, version, "")
        for replica in chance.sample(replicas, len(replicas)):
            if now < replica.frozen_until:
                continue
            if now < replica.deadline:
                replica.renew(now)
            if now < replica.deadline:
                replica.act(now, chance, roughness)
            else:
                replicas.remove(replica)
        holders = [(s, each.name) for each in replicas if now < each.deadline for s in each.working]
        assert len(holders) == len(dict(holders)), f"a shard has two holders at {now} s"
        moves += len(set(holders) - last_holders.items())
        last_holders = dict(holders)

    wanted = fair_shares(shards, frozenset(each.name for each in replicas))
    assert last_holders.pop(TASKS)
    assert last_holders == dict(enumerate(wanted))
    assert moves > 2 * shards
    assert len(leases.current) == shards + 1 + len(replicas)

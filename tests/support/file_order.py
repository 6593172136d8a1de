"""The order in which parallel workers get the test files, so that all finish at the same time.

pytest-xdist's own order is by the number of tests. That leaves the longest files, which have one
test each, to the end, and often to one worker.
"""

# These take about a minute or more each. The longest is first.
LONG_FILES = [
    "tests/perturbation/test_finding_faults.py",
    "tests/rough/test_rough_cases.py",
    "tests/faults/test_under_faults.py",
    "tests/faults/sharded/test_sharded_replicas.py",
    "tests/compatibility/test_programs.py",
    "tests/parity/nodes/test_operations.py",
    "tests/testing/test_pytest_plugin.py",
    "tests/comparison/test_sequences.py",
    "tests/kcm/test_command.py",
    "tests/client/auth/test_against_kubectl.py",
    "tests/examples/test_database.py",
    "tests/cli/test_new.py",
    "tests/perturbation/test_kcm.py",
    "tests/perturbation/test_assert_resilient.py",
    "tests/kcm/test_shadow.py",
    "tests/cli/test_dev.py",
    "tests/test_docs.py",
    "tests/benchmarks/test_runner.py",
    "tests/kcm/test_drop_in.py",
]
# A worker is given its next file when it has two tests left, so neighbours in the order could go to
# the same worker. The gap also keeps the heaviest files from all running at once.
_FILES_BETWEEN = 6


def for_workers(items):
    """The long files are spread over the start, and those that need no server fill the end."""
    by_file = {}
    for item in items:
        by_file.setdefault(item.nodeid.partition("::")[0], []).append(item)
    long = [by_file.pop(name) for name in LONG_FILES if name in by_file]
    files = sorted(by_file.values(), key=_rank)
    for at, file in enumerate(long):
        files.insert(at * (_FILES_BETWEEN + 1), file)
    return [item for file in files for item in file]


def _rank(file):
    """Scenarios come late, since their controller manager and nodes run until the worker ends."""
    fixtures = {name for item in file for name in item.fixturenames}
    return "plane" not in fixtures, "managers" in fixtures

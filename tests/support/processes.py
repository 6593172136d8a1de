"""Looking for processes that a test expects to be there, or gone."""

import subprocess


def mentioning(text):
    """The command lines that hold `text`."""
    lines = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True).splitlines()
    return [line for line in lines if str(text) in line]


def is_frozen(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip().startswith(b"T")

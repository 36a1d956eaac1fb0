import time


def until(check, timeout=40):
    """Return the first true value of `check`, or fail at the deadline."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.1)
    return value

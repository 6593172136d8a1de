"""Answers that the real server would not give."""


def status_body(code, reason):
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "metadata": {}}
    return {**status, "code": code, "reason": reason, "message": f"injected {code}"}


def rewriting(rewrite):
    """A fault: forward, and change the answer."""
    return lambda proxy, request: proxy.forward(request, rewrite)

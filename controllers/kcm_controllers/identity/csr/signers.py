"""What each of Kubernetes' four signers may be asked for. The messages are the Go binary's."""

from collections.abc import Callable

from cryptography import x509

from kcm_controllers.identity.csr.request import Refused, Request

KUBELET_CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
KUBELET_SERVING = "kubernetes.io/kubelet-serving"
CLIENT = "kubernetes.io/kube-apiserver-client"
LEGACY = "kubernetes.io/legacy-unknown"

_NODES, _NODE_PREFIX = "system:nodes", "system:node:"
_SIGNATURE, _ENCIPHERMENT = "digital signature", "key encipherment"
_WORDS: dict[type[x509.GeneralName], str] = {
    x509.DNSName: "DNS",
    x509.RFC822Name: "Email",
    x509.IPAddress: "IP",
    x509.UniformResourceIdentifier: "URI",
}


def _check_node(request: Request, purpose: str, *forbidden: type[x509.GeneralName]) -> None:
    if request.groups != [_NODES]:
        raise Refused(f"subject organization is not {_NODES}")
    for kind in forbidden:
        if request.has_name(kind):
            raise Refused(f"{_WORDS[kind]} subjectAltNames are not allowed")
    if not request.user.startswith(_NODE_PREFIX):
        raise Refused(f"subject common name does not begin with {_NODE_PREFIX}")
    if request.usages - {_ENCIPHERMENT} != {_SIGNATURE, purpose}:
        wanted = " ".join(sorted([_SIGNATURE, _ENCIPHERMENT, purpose]))
        raise Refused(f"usages did not match [{wanted}]")


def check_kubelet_client(request: Request) -> None:
    _check_node(request, "client auth", *_WORDS)


def _check_kubelet_serving(request: Request) -> None:
    if request.groups == [_NODES] and not request.has_name(x509.DNSName, x509.IPAddress):
        raise Refused("DNS or IP subjectAltName is required")
    _check_node(request, "server auth", x509.RFC822Name, x509.UniformResourceIdentifier)


def _check_client(request: Request) -> None:
    if others := request.usages - {_SIGNATURE, _ENCIPHERMENT, "client auth"}:
        raise Refused(f"invalid usage for client certificate: {min(others)}")
    if "client auth" not in request.usages:
        raise Refused("missing required usage for client certificate: client auth")


RULES: dict[str, Callable[[Request], None]] = {
    KUBELET_SERVING: _check_kubelet_serving,
    KUBELET_CLIENT: check_kubelet_client,
    CLIENT: _check_client,
    LEGACY: lambda request: None,
}

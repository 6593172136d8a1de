"""Random kubeconfigs and exec plug-in outputs, with absent, null, empty and oddly spelt values.

Every address that is generated is the test's own server, and every command is its own plug-in.
"""

import json
import time
from base64 import b64encode, encodebytes, urlsafe_b64encode
from copy import deepcopy
from dataclasses import dataclass

import yaml

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
CLUSTER, USER, CONTEXT = "clusters.0.cluster", "users.0.user", "contexts.0.context"
EXEC, OIDC = f"{USER}.exec", f"{USER}.auth-provider"


class Unquoted(str):
    """Text that is written without quotes, whatever it then means."""


class _Dumper(yaml.SafeDumper):
    def unquoted(self, text):
        tag = self.resolve(yaml.ScalarNode, text, (True, False))
        return self.represent_scalar(tag, str(text))


_Dumper.add_representer(Unquoted, _Dumper.unquoted)

ABSENT, OTHER_CASE = "<absent>", "<key in another case>"
EMPTY = [ABSENT, None, "", OTHER_CASE]
ZERO = [0, False, [], {}]
TEXT = ["a b", " a ", "żółć", "123"]
TEXT += map(Unquoted, ["y", "1e3", "0o17", "012345678901", "1:30", "=", "2024-01-01", "1_0", "0x"])
BOOLEAN = [True, False, "true", 1, *map(Unquoted, ["y", "N", "on", "Off", "TRUE", "tRUE"])]
SPELLINGS = {
    "YAML": lambda value: yaml.dump(value, Dumper=_Dumper).encode(),
    "YAML with a BOM": lambda value: yaml.dump(value, Dumper=_Dumper).encode("utf-8-sig"),
    "YAML in UTF-16": lambda value: yaml.dump(value, Dumper=_Dumper).encode("utf-16"),
    "YAML with CRLF": lambda value: yaml.dump(value, Dumper=_Dumper, line_break="\r\n").encode(),
    "JSON": lambda value: json.dumps(value).encode(),
    "JSON with a BOM": lambda value: json.dumps(value).encode("utf-8-sig"),
    "JSON with tabs": lambda value: ("\n" + json.dumps(value, indent="\t")).encode(),
}


@dataclass
class Case:
    description: str
    kubeconfig: bytes
    plugin_output: bytes


def _paths(name):
    return [name, f"./{name}", f"absent/../{name}", "absent", "empty", "."]


def _encodings(content):
    plain = b64encode(content).decode()
    crlf = b64encode(b"# a note\r\n" + content.replace(b"\n", b"\r\n")).decode()
    return [plain, encodebytes(content).decode(), crlf, list(content), f" {plain}", "bm8=", "a"]


def _id_token():
    claims = json.dumps({"exp": int(time.time()) + 86400}).encode()
    return f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


def _change(document, path, value):
    """Returns False, and changes nothing, if the field's parent is not there."""
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    try:
        for key in parents:
            document = document[key]
        if value == OTHER_CASE:
            document[last[0].upper() + last[1:]] = document.pop(last)
        elif value == ABSENT:
            del document[last]
        elif isinstance(document, dict) == isinstance(last, str):
            document[last] = deepcopy(value)
        else:
            return False
    except (LookupError, TypeError, AttributeError):
        return False
    return True


class Generator:
    """`directory` holds ca.crt, client.crt, client.key, and the files token, empty and plugin."""

    def __init__(self, directory, tls_port, plain_port):
        ca, certificate, key = (
            (directory / name).read_bytes() for name in ("ca.crt", "client.crt", "client.key")
        )
        self._server = server = f"https://127.0.0.1:{tls_port}"
        plain = f"127.0.0.1:{plain_port}"
        self._pair = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
        self._ca_data = b64encode(ca).decode()
        plugin = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"}
        plugin |= {"args": ["a"], "env": [{"name": "SETTING", "value": "on"}]}
        plugin |= {"provideClusterInfo": True}
        oidc = {"idp-issuer-url": f"http://{plain}/issuer", "client-id": "app"}
        provider = {"name": "oidc", "config": oidc | {"id-token": _id_token()}}
        self._users = [
            {"token": "inline"},
            {"token": "inline", "tokenFile": "token"},
            {"tokenFile": "token"},
            {"username": "me", "password": "hush"},
            {"client-certificate": "client.crt", "client-key": "client.key"},
            {
                "client-certificate-data": b64encode(certificate).decode(),
                "client-key-data": b64encode(key).decode(),
            },
            {"token": "inline", "as": "dave", "as-groups": ["a"], "as-user-extra": {"k": ["v"]}},
            {"auth-provider": provider},
            *[{"exec": plugin}] * 5,
        ]
        damaged = b"-----BEGIN CERTIFICATE-----\nbm8=\n-----END CERTIFICATE-----\n"
        extension = {"name": "client.authentication.k8s.io/exec"}
        extensions = [[None], [{"name": "x"}], [extension]]
        extensions += [[extension | {"extension": {"a": None, "b": "", "c": Unquoted("y")}}]]
        paths = ["/", "//", "/a/b/", "/a//b", "/a/../b", "/a%20b", "/a b", "/a?b=c", "?a", "#a"]
        # The odd values of each field. Any field may also get a value of EMPTY or ZERO.
        self._odd_values = {
            "apiVersion": ["v2", "/v1"],
            "kind": ["config"],
            "preferences": [{"colors": True}],
            "extensions": extensions,
            "unknown": TEXT,
            "current-context": TEXT,
            **{f"{kind}s": [] for kind in ("cluster", "user", "context")},
            **{f"{kind}s.0": [] for kind in ("cluster", "user", "context")},
            **{f"{kind}s.1": [{"name": "test"}] for kind in ("cluster", "user", "context")},
            **{f"{kind}s.0.name": TEXT for kind in ("cluster", "user", "context")},
            **{section: [] for section in (CLUSTER, USER, CONTEXT)},
            **{f"{section}.extensions": extensions for section in (CLUSTER, USER, CONTEXT)},
            **{f"{CONTEXT}.{name}": TEXT for name in ("cluster", "user", "namespace")},
            f"{CLUSTER}.server": [
                *(server + path for path in paths),
                *(server.upper(), f"https://LOCALHOST:{tls_port}", f"{server} "),
                *(plain, f"http://{plain}", f"HTTP://{plain}/a", f"ftp://{plain}"),
                f"https://127.0.0.1:0{tls_port}",
            ],
            f"{CLUSTER}.certificate-authority": _paths("ca.crt"),
            f"{CLUSTER}.certificate-authority-data": _encodings(ca) + _encodings(damaged + ca)[:1],
            f"{CLUSTER}.insecure-skip-tls-verify": BOOLEAN,
            f"{CLUSTER}.disable-compression": BOOLEAN,
            f"{CLUSTER}.tls-server-name": [
                *("localhost", "LOCALHOST", "localhost.", "127.0.0.1", "other.test", ".", ".a")
            ],
            f"{CLUSTER}.proxy-url": [
                *(f"http://{plain}", f"HTTP://{plain}/", f"http://me:p%40ss@{plain}", plain)
            ],
            f"{USER}.client-certificate": _paths("client.crt"),
            f"{USER}.client-key": _paths("client.key"),
            f"{USER}.client-certificate-data": _encodings(certificate),
            f"{USER}.client-key-data": _encodings(key),
            f"{USER}.tokenFile": _paths("token"),
            f"{USER}.token": [*TEXT, " ", "a\n"],
            **{f"{USER}.{name}": TEXT for name in ("username", "password", "as", "as-uid")},
            f"{USER}.as-groups": [[None], ["", "a"], ["b", "a", "b"], "a"],
            f"{USER}.as-user-extra": [{"k": None}, {"k": [None]}, {"A/b c%": ["v"]}, {1: ["v"]}],
            OIDC: [provider],
            f"{OIDC}.name": ["OIDC", "gcp"],
            f"{OIDC}.config": [],
            f"{OIDC}.config.idp-issuer-url": [],
            **{f"{OIDC}.config.{name}": TEXT for name in ("client-id", "id-token", "other")},
            EXEC: [plugin],
            f"{EXEC}.apiVersion": [BETA, "v1"],
            f"{EXEC}.command": [str(directory / "plugin"), "absent/../plugin", "./absent"],
            f"{EXEC}.args": [[None], ["", "a b"], [Unquoted("1:30")], [1]],
            f"{EXEC}.env": [[None], [{"name": "SETTING", "value": each} for each in "ab"]],
            f"{EXEC}.env.0.name": ["SETTING=a", "other"],
            f"{EXEC}.env.0.value": TEXT,
            f"{EXEC}.installHint": TEXT,
            f"{EXEC}.interactiveMode": ["IfAvailable", "Always", "never"],
            f"{EXEC}.provideClusterInfo": BOOLEAN,
        }
        self._odd_output = {
            "apiVersion": [BETA],
            "kind": ["Other"],
            "spec": [{"interactive": None}],
            "unknown": TEXT,
            "status": [],
            "status.token": [*TEXT, " ", "a\n"],
            **{f"status.{name}": [pem, pem.strip(), "x"] for name, pem in self._pair.items()},
            "status.expirationTimestamp": [
                *("2999-01-01T00:00:00Z", "2999-01-01T00:00:00.123456789+05:30"),
                *("2999-01-01T0:00:00,5Z", "9999-12-31T23:59:59.9999999Z", "2999-01-01"),
                *("0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2999-01-01T00:00:00"),
                Unquoted("2999-01-01T00:00:00Z"),
            ],
        }

    def case(self, rng):
        user = deepcopy(rng.choice(self._users))
        trust = rng.choice(
            [
                {"certificate-authority": "ca.crt"},
                {"certificate-authority-data": self._ca_data},
                {"insecure-skip-tls-verify": True},
            ]
        )
        sections = {
            "cluster": {"server": self._server, **trust},
            "user": user,
            "context": {"cluster": "test", "user": "test"},
        }
        document = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        for kind, section in sections.items():
            document[f"{kind}s"] = [{"name": "test", kind: section}, {"name": "other", kind: {}}]
        status = rng.choice([{"token": "issued"}, self._pair, {"token": "issued", **self._pair}])
        output = {"apiVersion": V1, "kind": "ExecCredential", "status": dict(status)}
        notes, has_plugin = [f"{[*user, *trust]}"], "exec" in user

        for _ in range(rng.choice([1, 1, 2, 3])):
            in_output = has_plugin and rng.random() < 0.5
            target, odd = (output, self._odd_output) if in_output else (document, self._odd_values)
            while True:
                path = rng.choice(list(odd))
                value = rng.choice(rng.choices([EMPTY, ZERO, odd[path] or EMPTY], [6, 1, 10])[0])
                if _change(target, path, value):
                    break
            form = "unquoted " if isinstance(value, Unquoted) else ""
            notes.append(f"{'output ' if in_output else ''}{path} = {form}{value!r:.70}")
        file_spelling, output_spelling = rng.choices(list(SPELLINGS), k=2)
        notes.append(f"file in {file_spelling}, output {list(status)} in {output_spelling}")
        return Case(
            "; ".join(notes), SPELLINGS[file_spelling](document), SPELLINGS[output_spelling](output)
        )

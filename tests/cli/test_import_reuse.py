"""Which schemas `pyinformer import` gives a built-in class, or one that it has written already."""

from typing import get_args

import pytest

from pyinformer.api.core import v1 as corev1
from pyinformer.api.internal import fields_of
from pyinformer.runtime.crds.schemas import schema_of
from tests.cli.test_import import crd, executed, object_of, source_of

TEXT = {"type": "string"}


def class_of(owner, attribute):
    annotation = fields_of(owner)[attribute].annotation
    return (get_args(annotation) or [annotation])[0]


def imported(**members):
    return executed(source_of(crd(object_of({"spec": object_of(members)}))))


def changed(model, **members):
    schema = schema_of(model)
    members = schema["properties"] | members
    return schema | {"properties": {name: each for name, each in members.items() if each}}


def test_a_pod_template_of_an_older_kubernetes_is_one_built_in_class():
    template = schema_of(corev1.PodTemplateSpec)
    template["properties"]["metadata"] = {"type": "object"}
    older = changed(corev1.Container, resizePolicy=None, restartPolicyRules=None)
    template["properties"]["spec"]["properties"]["containers"]["items"] = older
    source = source_of(crd(object_of({"spec": object_of({"worker": template})})))
    assert source.count("\nclass ") == 2
    spec = executed(source).OddSpec.from_dict({"worker": {"spec": {"containers": [{"name": "c"}]}}})
    assert spec.worker.spec.containers == (corev1.Container(name="c"),)


@pytest.mark.parametrize(
    "schema",
    [
        changed(corev1.Container, source=TEXT),
        changed(corev1.Container, imagePullPolicy=TEXT | {"enum": ["Never"]}),
        changed(corev1.Container, image=TEXT | {"format": "password"}),
        changed(corev1.Container, args=TEXT),
        changed(corev1.Container) | {"x-kubernetes-preserve-unknown-fields": True},
        changed(corev1.Container, securityContext=changed(corev1.SecurityContext, more=TEXT)),
        object_of(
            {"name": TEXT, "image": TEXT, "env": changed(corev1.Container)["properties"]["env"]}
        ),
    ],
    ids=["a field", "an enum", "a secret", "a type", "unknown fields", "a deep field", "a few"],
)
def test_a_container_that_says_more_or_much_less_keeps_its_own_class(schema):
    module = imported(container=schema)
    assert {field.wire for field in fields_of(module.OddSpecContainer).values()} == {
        *schema["properties"]
    }
    assert class_of(module.OddSpecContainer, "env") is corev1.EnvVar


def test_a_small_schema_must_be_whole_and_named_like_the_type():
    key = schema_of(corev1.SecretKeySelector)
    described = changed(corev1.SecretKeySelector, name=TEXT | {"description": "Of the Secret."})
    module = imported(
        passwordSecret=key,
        configMap=key,
        token=described,
        config=key,
        env=changed(corev1.EnvVar, valueFrom=None),
        imagePullSecrets=object_of({"name": TEXT}),
        owner=object_of({"name": TEXT}),
        status=object_of(
            {"conditions": schema_of(corev1.ServiceStatus)["properties"]["conditions"]}
        ),
    )
    assert {name: class_of(module.OddSpec, name) for name in fields_of(module.OddSpec)} == {
        "password_secret": corev1.SecretKeySelector,
        "config_map": corev1.ConfigMapKeySelector,
        "token": corev1.SecretKeySelector,
        "config": module.OddSpecConfig,
        "env": module.OddSpecEnv,
        "image_pull_secrets": corev1.LocalObjectReference,
        "owner": module.OddSpecOwner,
        "status": module.OddSpecStatus,
    }


def test_a_repeated_schema_is_one_class_under_each_name():
    step = object_of({"retry": object_of({"limit": TEXT})})
    module = imported(first=step, second=step, third=step | {"required": ["retry"]})
    assert module.OddSpecFirst is module.OddSpecSecond is not module.OddSpecThird
    assert module.OddSpecFirstRetry is module.OddSpecThirdRetry

"""Control planes for the tests of the client, the informers and the runtime.

Under `python -m tools.servers --custom-kinds`, the newest release serves only custom kinds. Most of
these tests use ConfigMaps, so there `ConfigMap` becomes a custom kind with the same fields.
"""

from contextlib import contextmanager

import pytest

from own_loop import run_on_own_loop
from pyinformer import Client, SharedInformerFactory
from pyinformer.api.core import v1
from pyinformer.testing import ControlPlane
from tools.servers.mixed_plane import MixedPlane, is_mixed

GROUP = "tests.example.com"
# The beginnings of the names of tests for which that kind will not do, by what they need.
_NEED_THE_BUILT_IN_KIND = {
    "a ConfigMap whose apiVersion is v1": (
        "test_a_file_without_a_final_newline_reads_as_by_kubectl",
        "test_a_mark_that_the_manager_did_not_give_deletes_nothing",
        "test_a_predecessors_other_fields_stay",
        "test_an_edit_by_hand[a key made binary]",
        "test_an_unstructured_child_is_not_applied_again",
        "test_each_value_that_can_be_edited_is_put_back[ConfigMap]",
        "test_explain_tells_what_set_off_each_reconcile_and_what_it_wrote",
        "test_files_that_begin_with_a_byte_order_mark_can_be_joined",
        "test_input_past_a_limit_is_refused",
        "test_json_escapes_wrapped_base64_and_bare_items",
        "test_nothing_but_gets_leave_it_or_its_descendants",
        "test_nothing_is_removed_to_make_room",
        "test_objects_are_typed_where_the_kind_is_known",
        "test_the_replicator_example",
    ),
    "a ConfigMap that can be immutable": (
        "test_a_child_is_replaced_only_when_asked[frozen-data]",
        "test_a_child_that_differs_from_its_own_body_is_not_replaced_for_ever",
    ),
    "a replace without a resource version": (
        "test_a_write_is_not_sent_again_after_a_lost_reply[replace]",
        "test_every_verb_is_sent_again_after_a_429[replace]",
    ),
    "a built-in kind's errors and warnings": (
        "test_a_warning_of_the_server_is_logged_once",
        "test_bad_request",
        "test_not_found",
    ),
    "an aggregated API outside k8s.io": ("test_a_broken_group_is_reported",),
    "a kind with no generation": ("test_it_starts_again_when_an_object_with_no_generation",),
    "a kind that is stored as protobuf, to fit into etcd": ("test_an_event_of_several_m",),
}

if is_mixed():

    class ConfigMap(v1.ConfigMap, group=GROUP, version="v1", plural="configmaps", namespaced=True):
        pass

    v1.ConfigMap = ConfigMap


def skip_what_custom_kinds_cannot_do(items):
    for need, names in _NEED_THE_BUILT_IN_KIND.items() if is_mixed() else ():
        for item in items:
            if item.name.startswith(names):
                item.add_marker(pytest.mark.skip(reason=f"This needs {need}"))


async def _start(plane):
    from objects import install_crd  # It must import the class above.

    await plane.__aenter__()
    if is_mixed():
        async with Client.connect(kubeconfig=plane.kubeconfig) as client:
            await install_crd(client, GROUP, "ConfigMap", "configmaps")
            # The server refuses watches of a new kind until it has filled its cache.
            async with SharedInformerFactory(client) as informers:
                await informers.informer(v1.ConfigMap).wait_for_sync(60)


@contextmanager
def running_plane(*api_server_args):
    """For a fixture that outlasts the tests' event loops."""
    kind = MixedPlane if is_mixed() else ControlPlane
    plane = kind(scheduler=False, api_server_args=api_server_args)
    run_on_own_loop(_start(plane))
    yield plane
    run_on_own_loop(plane.__aexit__())

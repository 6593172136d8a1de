"""Groups of controllers in separate processes, as docs/kcm/command.md describes them."""

import re
import shlex
from pathlib import Path

from commands import kubectl
from kcm import command_line
from kubeadm import KCM
from pyinformer.testing import ControlPlane, eventually

PAGE = Path(__file__).parents[2] / "docs/kcm/command.md"


def documented_flags():
    section = PAGE.read_text().partition("## Split it over several processes")[2]
    block = re.search(r"```sh\n(.*?)```", section, re.S)[1].replace("\\\n", "")
    return [shlex.split(line)[1:] for line in block.splitlines()]


def test_each_controller_is_in_exactly_one_group():
    def chosen(*flags):
        return [entry.name for entry in command_line.parse(flags).controllers]

    groups = [name for flags in documented_flags() for name in chosen(*flags)]
    assert sorted(groups) == sorted(chosen())


async def test_the_groups_work_together_and_fail_over_apart():
    async with ControlPlane(scheduler=False) as plane:
        kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
        section = PAGE.read_text().partition("## Split it over several processes")[2]
        await kubectl(
            plane, "apply", "-f-", stdin=re.search(r"```yaml\n(.*?)```", section, re.S)[1]
        )

        async def start(name, flags):
            return await plane.spawn(name, [KCM, *flags, f"--kubeconfig={kubeconfig}"])

        async def holder(lease):
            return await kubectl(
                *(plane, "-nkube-system", "get", "lease", lease, "--ignore-not-found"),
                "-ojsonpath={.spec.holderIdentity}",
            )

        async def wait(*condition):
            await kubectl(plane, "wait", "--timeout=90s", *condition)

        workloads, rest = documented_flags()
        first = await start("workloads", workloads)
        await start("rest", rest)
        # The pods need a service account from the other group.
        await kubectl(plane, "create", "deployment", "web", "--image=web")
        await wait("--for=jsonpath={.status.replicas}=1", "deployment/web")
        await start("standby", workloads)
        before = await holder("kcm-workloads"), await holder("kube-controller-manager")
        assert all(before)

        assert await first.stop(grace=30) == 0
        await kubectl(plane, "scale", "deployment", "web", "--replicas=2")
        await wait("--for=jsonpath={.status.replicas}=2", "deployment/web")
        assert await holder("kcm-workloads") not in ("", before[0])
        assert await holder("kube-controller-manager") == before[1]

        async def is_collected():
            return not await kubectl(plane, "get", "pods,replicasets", "-oname")

        await kubectl(plane, "delete", "deployment", "web")
        await eventually(is_collected, 90)

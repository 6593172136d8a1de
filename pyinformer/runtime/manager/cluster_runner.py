"""Everything that a manager runs in one cluster, whether that is its home or was added."""

from collections.abc import Callable
from functools import partial

from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.controller.background.daemons import Daemon, DaemonRunner
from pyinformer.runtime.controller.background.tasks import Enqueue, TaskRunner
from pyinformer.runtime.controller.loop.runner import ControllerRunner, link_to
from pyinformer.runtime.controller.runner import Runner
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.manager.leadership import Leadership
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.settings import HOME


class ClusterRunner:
    """Enter `cluster` and then `cluster.host`, and call `start`."""

    def __init__(self, spec: ManagerSpec, cluster: Cluster) -> None:
        self.cluster = cluster
        self.controllers: dict[str, ControllerRunner] = {}
        self.runners: list[Runner] = []
        self._spec = spec

    def start(
        self, leadership: Leadership, enqueue: Enqueue, home: Cluster | None = None
    ) -> Callable[[], None]:
        """`home` is given for an added cluster. Call the result when the cluster closes."""
        spec, cluster, spawn = self._spec, self.cluster, self.cluster.host.spawn
        undo_limits = leadership.limit(cluster)
        spawn(cluster.wait, "the informers")
        for name, added in spec.controllers.items():
            if home is None and added.runs_at_home:
                self.controllers[name] = ControllerRunner(
                    added, cluster, leadership.keys, spec.clusters
                )
            elif home is not None and not added.runs_at_home:
                # It waits for its caches of home too, so its reconciles always reach home.
                link = link_to(home, leadership.keys, added.controller)
                self.controllers[name] = ControllerRunner(added, cluster, link.gate, [HOME])
                self.follow(self.controllers[name], link)
        self.runners += self.controllers.values()
        for task, client in spec.tasks.values() if home is None else ():
            informers = task.declaration.informers_in(cluster)
            # Daemons follow their objects, while any other task runs on one replica.
            gate = leadership.keys if isinstance(task, Daemon) else leadership.tasks
            services = Services(cluster, gate, "task", task.name, informers, client)
            if isinstance(task, Daemon):
                self.runners.append(DaemonRunner(task, services, enqueue))
            else:
                self.runners.append(TaskRunner(task, services, enqueue, spec.clusters))
        for runner in self.runners:
            spawn(runner.run, f"the start of {runner.services.title}")
        return undo_limits

    def follow(self, runner: ControllerRunner, link: Services) -> None:
        """Keeps a controller's link to another cluster for as long as this one is open."""
        self.cluster.host.spawn(link.recorder.run, f"the Events of {link.title}")
        self.cluster.host.spawn(partial(runner.follow, link), link.title)

"""A whole operator: `pyinformer run web` keeps a Deployment for each Web."""

from pyinformer import Context, CustomResource, Manager, Model
from pyinformer.api.apps.v1 import Deployment, DeploymentSpec
from pyinformer.api.core.v1 import Container, PodSpec, PodTemplateSpec
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta


class WebSpec(Model):
    image: str
    replicas: int = 1


class WebStatus(Model):
    ready_replicas: int = 0


class Web(CustomResource[WebSpec, WebStatus], group="example.com", version="v1"): ...


def desired_deployment(web: Web) -> Deployment:
    labels = {"example.com/web": web.name}
    pod = PodSpec(containers=[Container(name="web", image=web.spec.image)])
    spec = DeploymentSpec(
        replicas=web.spec.replicas,
        selector=LabelSelector(match_labels=labels),
        template=PodTemplateSpec(metadata=ObjectMeta(labels=labels), spec=pod),
    )
    return Deployment(metadata=ObjectMeta(name=web.name), spec=spec)


manager = Manager("web-operator")


@manager.controller(Web, owns=[Deployment])
async def reconcile(web: Web, ctx: Context) -> None:
    deployment = await ctx.apply(desired_deployment(web), owner=web, adopt=False)
    await ctx.set_status(web, WebStatus(ready_replicas=deployment.status.ready_replicas))

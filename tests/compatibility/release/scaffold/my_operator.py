"""Keeps a ConfigMap for each Greeting."""

from typing import Annotated

from pyinformer import Context, CustomResource, Manager, Model
from pyinformer.api import Column, Schema
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import Condition, ObjectMeta


class GreetingSpec(Model):
    whom: Annotated[str, Schema(description="Who is greeted.", min_length=1)]


class GreetingStatus(Model):
    conditions: tuple[Condition, ...] = ()


class Greeting(
    CustomResource[GreetingSpec, GreetingStatus],
    group="my-operator.example.com",
    version="v1",
    columns=[Column("Whom", ".spec.whom")],
): ...


manager = Manager("my-operator")


@manager.controller(Greeting, owns=[ConfigMap], report_errors=True)
async def reconcile(greeting: Greeting, ctx: Context) -> None:
    data = {"text": f"Hello, {greeting.spec.whom}!"}
    config_map = ConfigMap(metadata=ObjectMeta(name=greeting.name), data=data)
    await ctx.apply(config_map, owner=greeting, adopt=False)
    ready = Condition(type="Ready", status="True", reason="Written")
    await ctx.set_status(greeting, GreetingStatus(conditions=(ready,)))

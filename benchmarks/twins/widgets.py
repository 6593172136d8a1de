"""Gives each Widget a ConfigMap and a status. peers/clientgo/twin is the same in Go."""

from pyinformer import Context, CustomResource, Manager, Model
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta


class Value(Model):
    value: str = ""


class Widget(CustomResource[Value, Value], group="example.com", version="v1"): ...


manager = Manager("widgets")


@manager.controller(Widget, owns=[ConfigMap], side_effects=False)
async def reconcile(widget: Widget, ctx: Context) -> None:
    child = ConfigMap(metadata=ObjectMeta(name=widget.name), data={"value": widget.spec.value})
    await ctx.apply(child, owner=widget)
    await ctx.set_status(widget, widget.spec)

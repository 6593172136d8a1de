"""The database operator, without the connections to pods, whose addresses lead nowhere."""

from database import health, manager

__all__ = ["manager"]


async def accepting(host, port):
    return "Accepting"


health.probe, health.INTERVAL = accepting, 0.3

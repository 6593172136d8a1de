import asyncio

from pyinformer.cli.process import _report


async def test_only_late_data_on_a_closed_connection_goes_unreported(caplog):
    late = RuntimeError("unable to perform operation on <TCPTransport>; the handler is closed")
    for message, error in [
        ("Fatal error on SSL protocol", late),
        ("Fatal error on SSL protocol", RuntimeError("another")),
        ("Exception in callback", late),
    ]:
        _report(asyncio.get_running_loop(), {"message": message, "exception": error})
    assert caplog.messages == ["Fatal error on SSL protocol", "Exception in callback"]

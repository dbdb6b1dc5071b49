import uvloop


def pytest_asyncio_loop_factories():
    """The loop that `dingbridge run` uses, whose timers and transports differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}

"""What the tests run in a sandbox, and as a control outside it."""


def attempt(code, **names):
    """Run `code`, and return its `result` or the name of its error."""
    try:
        exec(code, names)
    except Exception as error:
        return type(error).__name__
    return names.get("result", "done")


def serve(channel):
    while True:
        code, names = channel.receive()
        channel.send(attempt(code, **names))


def run(channel):
    exec(channel.receive(str), {"channel": channel})

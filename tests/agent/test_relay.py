import select
import subprocess
import sys

RELAY = """
import socket
from ranon_agent import relay
agent, connection = socket.socketpair()
agent.sendall(b"greeting")
print("ready", flush=True)
relay.pump(connection)
"""


def test_the_agents_greeting_waits_until_the_host_has_spoken():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", RELAY], **pipes) as relay:
        assert relay.stdout.readline() == b"ready\n"
        assert select.select([relay.stdout], [], [], 0.3)[0] == []
        relay.stdin.write(b"preface")
        assert relay.stdout.read(100) == b"greeting"

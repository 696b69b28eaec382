"""What the transports' tests share."""

from contextlib import closing

from ranon.records.observer import Observer

PATIENCE_S = 60
# Makes ranon choose the system's ssh, and changes nothing else.
SYSTEM_SSH = "BindAddress 127.0.0.1"


class Person(Observer):
    """Gives these answers in turn, and keeps the questions."""

    def __init__(self, *answers):
        self.answers, self.questions = list(answers), []

    def confirm(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    secret = confirm


def read_all(process):
    return b"".join(iter(process.read, b""))


def output(transport, command):
    with closing(transport.start(command)) as process:
        process.close_stdin()
        text = read_all(process).decode()
        assert process.wait(PATIENCE_S) == 0, process.stderr()
        return text.strip()

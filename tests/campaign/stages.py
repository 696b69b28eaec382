"""The stages of a run, in order, and how the campaign knows that one has begun."""

# By the bytes that have crossed the link.
ON_THE_LINK = ("login", "install", "upload")
# By the job's own record of its progress. A phase that was missed counts once a later one shows.
ON_THE_BOARD = ("import", "load", "first", "warmup", "timed", "outputs")
# By the call that the host is about to make.
CALLS = {
    "Describe": "survey",
    "Acquire": "lease",
    "FindMissing": "offer",
    "Submit": "submit",
    "Follow": "follow",
    "Forget": "forget",
    "Release": "release",
}

STAGES = (
    "login",
    "install",
    "greeting",
    "survey",
    "lease",
    "offer",
    "upload",
    "submit",
    "follow",
    "import",
    "load",
    "timed",
    "fetch",
    "check",
    "store",
    "forget",
    "release",
)


def span(first="login", last="release"):
    return STAGES[STAGES.index(first) : STAGES.index(last) + 1]

"""Proves who the user is, through paramiko: keys that need no question first, then those that do, then passwords."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import paramiko
from paramiko.auth_handler import AuthHandler
from paramiko.common import cMSG_USERAUTH_REQUEST

from ranon.records.errors import LabError
from ranon.transports.ssh import refusals
from ranon.transports.ssh.host import Host
from ranon.transports.ssh.keys import AgentKey, KeyFile, UnusableKey, blob_kind
from ranon.transports.ssh.prompts import Prompts
from ranon.transports.ssh.route import has_system_ssh

_SETTINGS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_SYSTEM_ONLY = {"gssapi-with-mic": "gssapiauthentication", "hostbased": "hostbasedauthentication"}


class _KeyOffer(AuthHandler):
    """Asks whether a key would do, without signing (RFC 4252, 7). paramiko has no call for it."""

    def __init__(self, session: paramiko.Transport, user: str, blob: bytes) -> None:
        super().__init__(session)
        self._user, self._blob = user, blob
        self.welcome = False

    def _parse_service_accept(self, _: paramiko.Message) -> None:
        self.auth_method = "publickey"
        request = paramiko.Message()
        request.add_byte(cMSG_USERAUTH_REQUEST)
        algorithm = blob_kind(self._blob).replace("ssh-rsa", "rsa-sha2-256")
        request.add(self._user, "ssh-connection", "publickey", False, algorithm, self._blob)
        session: Any = self.transport
        session._send_message(request)

    def _parse_userauth_info_request(self, _: paramiko.Message) -> None:
        """The same message number means "this key will do"."""
        self.welcome = True
        assert self.auth_event
        self.auth_event.set()

    def ask(self) -> None:
        answered = threading.Event()
        self.transport.auth_handler = self
        self.auth_none(self._user, answered)
        self.wait_for_response(answered)


class Login:
    def __init__(self, session: paramiko.Transport, host: Host, prompts: Prompts) -> None:
        self._session, self._host, self._prompts = session, host, prompts
        self._methods: list[str] | None = None  # What the server takes, once it has said.
        self._tries = int(host.get("numberofpasswordprompts", "3"))
        self._passed_over: list[str] = []
        self._tried_rsa = self._met_unusable_key = self._nobody_to_ask = self._answered = False

    def run(self) -> None:
        self._offer_keys()
        if not self._done and self._methods is None:
            # This lists the methods, and lets us in where the account has no password.
            self._try(lambda: self._session.auth_none(self._host.user))
        if not self._done and has_system_ssh() and self._system_ssh_can_do_more():
            raise refusals.NeedsSystemSsh(self._refusal())
        for method, ask in (("keyboard-interactive", self._converse), ("password", self._give_password)):
            for _ in range(self._tries):
                if self._nobody_to_ask or not self._may_use(method) or not ask():
                    break
        if not self._done:
            raise self._refusal()

    @property
    def _done(self) -> bool:
        return self._session.is_authenticated()

    def _may_use(self, method: str) -> bool:
        preferred = self._host.get("preferredauthentications", method).split(",")
        offered = self._methods is None or method in self._methods
        return (
            not self._done and offered and method in preferred and self._host.enabled(_SETTINGS[method], True)
        )

    def _try(self, step: Callable[[], list[str] | None]) -> None:
        try:
            self._methods = step() or self._methods
        except paramiko.BadAuthenticationType as error:
            self._methods = list(error.allowed_types)
        except paramiko.SSHException as error:
            if self._session.is_active():
                self._answered = True
            elif self._answered:  # Servers hang up after a few failures.
                raise self._refusal("it hung up after too many tries; IdentitiesOnly may help") from error
            else:
                raise refusals.dropped(self._host) from error

    def _secret(self, prompt: str) -> str | None:
        answer = None if self._host.enabled("batchmode") else self._prompts.secret(prompt)
        self._nobody_to_ask = answer is None
        return answer

    def _offer_keys(self) -> None:
        certificates = self._host.files("certificatefile")
        files = [KeyFile(path, certificates) for path in self._host.files("identityfile")]
        offered = self._offer_agent_keys(files)
        locked = []
        for file in files:
            if not file.is_private or (file.public in offered and not file.certificates(file.public or b"")):
                continue
            try:
                keys = file.load()
            except UnusableKey:
                self._met_unusable_key = True
                self._passed_over.append(f"{file.path} cannot be used")
                continue
            if keys is None:
                locked.append(file)
            self._sign_in(keys or [])
        for file in locked:
            blobs = [*file.certificates(file.public), file.public] if file.public else []
            if self._may_use("publickey") and (not blobs or any(map(self._is_welcome, blobs))):
                self._sign_in(self._unlock(file))

    def _offer_agent_keys(self, files: list[KeyFile]) -> list[bytes]:
        """Returns the keys that the agent holds."""
        if not self._host.get("identityagent", "SSH_AUTH_SOCK"):
            return []
        try:
            agent = paramiko.Agent()
        except (paramiko.SSHException, OSError):
            return []
        with closing(agent):
            named = [file.public for file in files if file.public]
            named += [blob for file in files if file.public for blob in file.certificates(file.public)]
            # A server allows few tries, so the keys that ssh_config names go before the agent's others.
            keys = sorted(agent.get_keys(), key=lambda key: key.blob not in named)
            for key in keys:
                wanted = key.blob in named or not self._host.enabled("identitiesonly")
                if wanted and self._may_use("publickey") and self._is_welcome(key.blob):
                    self._sign_in([AgentKey(key, self._prompts.attempt)])
            return [key.blob for key in keys]

    def _is_welcome(self, blob: bytes) -> bool:
        self._tried_rsa |= "rsa" in blob_kind(blob)
        offer = _KeyOffer(self._session, self._host.user, blob)
        self._try(offer.ask)
        return offer.welcome

    def _sign_in(self, keys: list[paramiko.PKey]) -> None:
        for key in keys:
            if self._may_use("publickey"):
                self._tried_rsa |= "rsa" in key.get_name()
                self._try(partial(self._session.auth_publickey, self._host.user, key))

    def _unlock(self, file: KeyFile) -> list[paramiko.PKey]:
        def load(passphrase: str) -> list[paramiko.PKey] | None:
            with suppress(UnusableKey):
                return file.load(passphrase)
            return None

        for _ in range(self._tries):
            if not (passphrase := self._secret(f"Passphrase for {file.path}: ")):
                break
            # Unlocking is slow by design, and says nothing about the link.
            if keys := self._prompts.attempt.off_clock(partial(load, passphrase)):
                return keys
        self._passed_over.append(f"{file.path} needs its passphrase")
        return []

    def _system_ssh_can_do_more(self) -> bool:
        sha1 = self._tried_rsa and "ssh-rsa" in self._host.get("pubkeyacceptedalgorithms").split(",")
        others = any(self._host.enabled(_SYSTEM_ONLY[m]) for m in self._methods or [] if m in _SYSTEM_ONLY)
        return self._met_unusable_key or sha1 or others

    def _converse(self) -> bool:
        """Returns whether another round could help."""
        asked = []

        def answer(title: str, instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
            if said := f"{title} {instructions}".strip():
                self._prompts.notice(said)
            asked.extend(questions)
            who = f"{self._host.user}@{self._host.label}"
            return [self._secret(f"({who}) {question}") or "" for question, _ in questions]

        self._try(lambda: self._session.auth_interactive(self._host.user, answer))
        return bool(asked)

    def _give_password(self) -> bool:
        password = self._secret(f"{self._host.user}@{self._host.label}'s password: ")
        if password is not None:
            self._try(lambda: self._session.auth_password(self._host.user, password, fallback=False))
        return True

    def _refusal(self, *more: str) -> LabError:
        reasons = [f"it takes {', '.join(self._methods)}"] if self._methods else []
        reasons += self._passed_over
        if self._nobody_to_ask:
            reasons.append("there is no terminal to ask on")
        detail = "; ".join([*reasons, *more]) or "no key fits"
        return refusals.login_refused(self._host, detail, maybe_sha1=self._tried_rsa)

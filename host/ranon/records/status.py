"""Who is using a board."""

from ranon.records.base import Record


class BoardStatus(Record):
    held_by: str | None = None  # None: the board is free.
    held_for_s: float | None = None
    expires_in_s: float | None = None  # Unless it is renewed. None where only a job still holds the board.
    is_hold: bool = False  # Held by a person, with `ranon board hold`.
    job: str | None = None  # What the running job is doing.
    job_fraction: float | None = None

"""A suite's keys may be spelt as the flags are, with a dash, or with an underscore."""

from pydantic import AliasChoices, AliasGenerator


def spellings(*names: str) -> AliasChoices:
    return AliasChoices(*dict.fromkeys([*names, *(name.replace("_", "-") for name in names)]))


EITHER_DASH = AliasGenerator(validation_alias=spellings)

"""A suite's keys may be spelt as the flags are, with a dash, or with an underscore."""

from pydantic import AliasChoices, AliasGenerator
from pydantic.fields import FieldInfo


def spellings(*names: str) -> AliasChoices:
    return AliasChoices(*dict.fromkeys([*names, *(name.replace("_", "-") for name in names)]))


def aliases_of(field: FieldInfo) -> list[str]:
    return (
        list(map(str, field.validation_alias.choices))
        if isinstance(field.validation_alias, AliasChoices)
        else []
    )


EITHER_DASH = AliasGenerator(validation_alias=spellings)

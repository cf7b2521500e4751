"""Saying in one line why data does not fit its model."""

from pydantic import ValidationError


def first_fault(error: ValidationError) -> str:
    """Where it is and what is wrong, without the value, which may be huge or secret."""
    first = error.errors(include_input=False, include_url=False, include_context=False)[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")

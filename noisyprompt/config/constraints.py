"""Constraints on config values. A dataclass field declares its constraint with `Annotated` or `Literal`."""

from collections.abc import Callable, Collection
from dataclasses import Field, dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from noisyprompt._internal.errors import UserError, make_unknown_name_error


@dataclass(frozen=True, eq=False)
class Constraint:
    """A value must satisfy `predicate`, and be in `choices` unless that is empty. For a tuple, each item must be.

    `requirement` completes the error message "KEY is VALUE, but must be ...".
    """

    requirement: str = ""
    predicate: Callable[[Any], bool] = lambda value: True
    choices: Collection[str] = ()


# Marks a key of Dassl's that is accepted only at its default value.
DEFAULT_ONLY = Constraint()


def require_minimum(minimum: float) -> Constraint:
    """Return the constraint that a number is at least `minimum`."""
    return Constraint(f"at least {minimum}", lambda value: value >= minimum)


def require_numbers(requirement: str, predicate: Callable[[Any], bool]) -> Constraint:
    """Return the constraint that a tuple holds only numbers and satisfies `predicate`, worded as `requirement`."""
    return Constraint(
        requirement, lambda value: all(isinstance(item, int | float) for item in value) and predicate(value)
    )


PositiveInt = Annotated[int, require_minimum(1)]
NonNegativeInt = Annotated[int, require_minimum(0)]
PositiveFloat = Annotated[float, Constraint("above 0", lambda value: value > 0)]
NonNegativeFloat = Annotated[float, require_minimum(0)]
Fraction = Annotated[float, Constraint("between 0 and 1 (50% is 0.5)", lambda value: 0 <= value <= 1)]
PositiveFraction = Annotated[float, Constraint("above 0 and at most 1", lambda value: 0 < value <= 1)]


@dataclass(frozen=True)
class Key:
    """A config key's default and constraint. Its values have the type of `default`, unless `is_union` is set."""

    default: Any
    constraint: Constraint = Constraint()
    # Whether values may have several types, which `constraint` then checks.
    is_union: bool = False

    @classmethod
    def from_field(cls, field: Field[Any]) -> Key:
        """Return the key that the dataclass `field` declares with its default and annotation."""
        default, origin, arguments = field.default, get_origin(field.type), get_args(field.type)
        if origin is Literal:
            return cls(default, Constraint(choices=arguments))
        if origin is not Annotated:
            return cls(default)
        value_type, constraint = arguments
        if constraint is DEFAULT_ONLY:
            constraint = Constraint(f"{default!r}, as no other value is supported", lambda value: value == default)
        return cls(default, constraint, is_union=value_type == int | str)

    def check_value(self, name: str, value: Any) -> None:
        """Raise `UserError` if `value` violates the constraint. The message refers to this key as `name`."""
        if choices := self.constraint.choices:
            for item in value if isinstance(value, tuple) else (value,):
                if item not in choices:
                    raise make_unknown_name_error(f"or unsupported {name}", str(item), choices)
        if not self.constraint.predicate(value):
            raise UserError(f"{name} is {value!r}, but must be {self.constraint.requirement}.")

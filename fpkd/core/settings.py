"""What both stages' settings share: strict checking, errors that name the setting, and named classes."""

import pkgutil
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fpkd.core.errors import FpkdError, choices


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                raise ValueError(f"unknown setting {name!r}. {choices(name, cls.model_fields)}")
        return values

    @classmethod
    def checked(cls, values: Mapping[str, Any], source: str, *table: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = [f"Bad settings in {source}:"]
            for problem in error.errors():
                message = problem["msg"].removeprefix("Value error, ")
                if problem["type"] not in ("value_error", "missing"):
                    message += f", not {problem['input']!r}"
                where = ".".join(map(str, (*table, *problem["loc"])))
                lines.append(f"  {where}: {message}" if where else f"  {message}")
            raise FpkdError("\n".join(lines)) from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise FpkdError(f"Can't read {path} as TOML: {error}") from error


def import_class(name: str, role: str) -> Any:
    """From `package.module:Class`. The module may lie in the working folder."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FpkdError(
            f"Can't import the {role} {name}: {error}. Its module must be installed, or in the working folder."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index("")]

"""The required structure of a run's JSON files.

A schema is a type, ``[item]`` for a list, a tuple for a list of that length, ``{str: value}`` for
any mapping, or a mapping of required keys. A key that ends in ``?`` is optional.
"""

from typing import Any

from pyg_skeleton.errors import InputError

ACTION_CONFIG_SCHEMA = {"data": {"name": str | None, "protocol": str | None, "val": int | float}}
_RECORDING_SCHEMA = {
    "name": str,
    "keys": [str],
    "first_frame": int,
    "ranges": [(int, int, str | None)],
}
FILE_SCHEMAS = {
    "calibration.json": {"thresholds": {str: int | float}, "recordings": [str]},
    "trained_on.json": {
        "clips": [(str, str)],
        "recordings?": [_RECORDING_SCHEMA],
        "motion_hashes?": str,
    },
}
_CONTAINER_TYPES: dict[type, Any] = {dict: dict, list: list, tuple: list}


def check_schema(value: Any, schema: Any, name: str = "") -> None:
    """Raises :class:`InputError` unless ``value``, which is called ``name``, matches ``schema``."""
    expected_type = _CONTAINER_TYPES.get(type(schema), schema)
    has_type = isinstance(value, expected_type)
    if not has_type or (isinstance(schema, tuple) and len(value) != len(schema)):
        raise InputError(f"{name} has the invalid value {value!r:.40}; restore the file")
    if isinstance(schema, list | tuple):
        for i, item in enumerate(value):
            check_schema(item, schema[i % len(schema)], f"{name}[{i}]")
    elif isinstance(schema, dict):
        item_schemas = dict.fromkeys(value, schema[str]) if str in schema else schema
        for key, item_schema in item_schemas.items():
            item_name = f"{name}.{key}".strip(".?")
            if key.removesuffix("?") in value:
                check_schema(value[key.removesuffix("?")], item_schema, item_name)
            elif not key.endswith("?"):
                raise InputError(f"{item_name} is missing; restore the file")

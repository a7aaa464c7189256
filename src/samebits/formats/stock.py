"""stock.json: what the stock code did that a model package's layers were proved against."""

import json

from .documents import Number, Schema

FORMAT = 1
FILE_NAME = "stock.json"


class StockCode(Schema):
    """What one layer stands in for, in some releases of a library.

    Attributes:
        first_seen: The release from which it was derived.
        functions: Those that the layer keeps from running, as "MODULE:NAME".
        operations: How often their source has each condition, call, operator and attribute.
    """

    first_seen: str
    functions: list[str]
    operations: dict[str, int]


class StockFile(Schema):
    """`layers` has each layer's class as "MODULE:CLASS"."""

    format: Number = FORMAT
    layers: dict[str, list[StockCode]]

    def to_json(self) -> str:
        return json.dumps(self.model_dump(), indent=1) + "\n"

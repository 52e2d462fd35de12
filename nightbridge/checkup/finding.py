"""What one check of the machine gives."""

from typing import Literal, NotRequired, TypedDict

Status = Literal["ok", "warning", "failed"]


class Finding(TypedDict):
    """A warning rules out some searches, and a failure all that use this part. `detail` then holds the remedy."""

    check: str
    status: Status
    detail: str
    scores: NotRequired[dict[str, float]]  # of a device: each family's, on the demo store's validation videos


def finding(check: str, status: Status, detail: str) -> Finding:
    return {"check": check, "status": status, "detail": detail}

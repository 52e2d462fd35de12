"""The declaration as a table, for `nightbridge space` and the manual."""

from nightbridge.search_space.declaration import PARAMETERS
from nightbridge.search_space.parameter import spelled

_FROM_THE_STORE = {"variant": ("the store's arrays", "the middle one"), "tokens": ("1..steps - 1", "half")}


def parameter_table() -> str:
    rows = ["| parameter | searched | default | applies when | meaning |", "|---|---|---|---|---|"]
    for p in PARAMETERS:
        values, default = _FROM_THE_STORE.get(p.name, (p.describe().replace("|", ", "), spelled(p.default)))
        when = "; ".join(f"{name} is {', '.join(map(spelled, allowed))}" for name, allowed in p.when.items())
        rows.append(f"| `{p.name}` | {values} | {default} | {when} | {p.about} |")
    return "\n".join(rows)

"""Recognises nlichain's output files by their content, in a folder that has no list of them.

The first release kept no such list.
"""

import re

from nlichain.trainables.common.store import Store

_MAIN_FILES = {
    "summary.json": b'\n "intermediate_stages_trained": ',
    "selection.json": b'\n "options": {\n  "metric": ',
    "report.html": b": nlichain report</title>",
}
_TABLE = re.compile(
    r"(headline|members|cost|encoder-by-chain|marks|equal-weight|stages|trials|data|overlap|one-sided|crossings|curve"
    r"|baselines|zero-shot|transfer|direct|two-stage|strategies|per-class|agreement"
    r"|prompting|prompting-cost|by-overlap|(confusion|errors-by-label|errors-by-kind)-(dev|test))\.tex"
)
_FIGURE = re.compile(
    r"(greedy-paths|cost|encoder-by-chain|curve|learning-rate|max-epochs|weight-decay|layer-decay|frozen-layers)"
    r"\.(pdf|svg)"
)


def recognise_outputs(store: Store) -> dict[str, bytes]:
    """Find nlichain's own summary, report, tables and figures by their content, and return their bytes by name."""

    def with_signatures(signatures: dict[str, bytes]) -> list[str]:
        return [name for name, signature in signatures.items() if signature in (store.read(name) or b"")]

    names = with_signatures(_MAIN_FILES)
    if not names:
        return {}
    for table in filter(_TABLE.fullmatch, store.names("tables")):
        if (store.read(f"tables/{table}") or b"").startswith(b"% Needs \\usepackage{booktabs}\n"):
            names += [f"tables/{table}", f"tables/{table.removesuffix('.tex')}.csv"]
    figures = {f"figures/{name}": b"nlichain report" for name in filter(_FIGURE.fullmatch, store.names("figures"))}
    names += with_signatures(figures | {"tables/suspect-labels.csv": b"id,label,predicted,confidence"})
    return {name: data for name in names if (data := store.read(name)) is not None}

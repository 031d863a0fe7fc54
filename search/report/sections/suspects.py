"""Labels to look at again: the pairs whose label is disputed most firmly by models that did not train on them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report.findings import Findings
from nlichain.search.report.table import Cell, Table
from nlichain.search.study.outputs import SUSPECTS

MOST_SHOWN = 20  # on the page


def suspect_labels(findings: Findings, selection: Selection, with_text: bool) -> Table:
    """Every disputed dev pair, which with folds is any labelled one. Test labels are left as they are."""
    pool, confidences = selection.dev, selection.confidences(selection.dev)
    predicted, confidence = selection.choice.ensemble.predict(pool.probabilities), confidences.max(1)
    pairs = findings.corpus.dev.stripped().pairs if with_text and findings.corpus else []
    texts = defaultdict(list[str], {pair.id: [pair.premise, pair.hypothesis] for pair in pairs})
    rows: list[list[Cell]] = [
        [
            pool.ids[row],
            pool.labels[pool.gold[row]],
            pool.labels[predicted[row]],
            float(confidence[row]),
            *texts[pool.ids[row]],
        ]
        for row in np.argsort(-confidence, kind="stable")
        if predicted[row] != pool.gold[row]
    ]
    header = ["id", "label", "predicted", "confidence", *(["premise", "hypothesis"] if pairs else [])]
    return Table("", "The most confident errors on dev", header, rows, exported=False)


def suspect_parts(findings: Findings, table: Table) -> list[Table | str]:
    """An id may identify a patient, and the page also goes to MLflow. So it names no pair unless asked to."""
    if not table.rows:
        return []
    where = "labelled pairs, each scored out of fold" if findings.folds else "dev pairs"
    said = (
        f"The selection disputes the labels of {len(table.rows):,} {where}. {SUSPECTS} ranks them, the firmest "
        "first. Many are the model's errors, so read a pair before you change its label. Changing only the labels "
        "that a model disputes raises its dev score, whether or not they were wrong."
    )
    if "premise" not in table.header:
        return [said]
    note = "This table and that file hold your text. Rebuild the report without --with-text before you share them."
    return [said, replace(table, rows=table.rows[:MOST_SHOWN], note=note)]

"""Presents the data check as tables, for the report and for the commands `check` and `inspect`."""

from nlichain.search.report.table import Cell, DisplayName, Number, Table, best_per_row
from nlichain.search.study.data.check import DataCheck


def data_tables(check: DataCheck) -> list[Table]:
    """Return the tables of set sizes, annotator agreement, overlap and partial-input accuracy, except empty ones."""
    tables = [_sets(check), _agreement(check), _overlap(check), _one_sided(check)]
    return [table for table in tables if table.rows]


def _percent(share: float | None) -> Cell:
    return None if share is None else Number(share, ".1%")


def _sets(check: DataCheck) -> Table:
    rows: list[list[Cell]] = [
        [
            profile.name,
            profile.pairs,
            ", ".join(f"{name} {count:,}" for name, count in profile.labels.items()) or "none",
            " / ".join(map(str, profile.words)),
            max((cuts.get(profile.name, 0) for cuts in check.cuts.values()), default=None),
            sum(profile.skipped.values()),
            profile.marked,
            profile.duplicates,
            profile.conflicts,
        ]
        for profile in check.audit.profiles
    ]
    header = ["set", "pairs", "labels", DisplayName("words", "Words in a pair"), DisplayName("cut", "Truncated")]
    header += ["skipped", DisplayName("marked", "With marks"), "duplicates", "conflicts"]
    note = (
        "Words in a pair are the median, the 95th percentile and the maximum. Truncated pairs are longer than "
        "max_length, counted for the encoder that truncates the most. Marks are de-identification marks. Conflicts "
        "are duplicate pairs with different labels."
    )
    return Table("data", "Sets", header, rows, note)


def _agreement(check: DataCheck) -> Table:
    rows: list[list[Cell]] = [
        [profile.name, votes.pairs, votes.opinions, _percent(votes.unanimous), _percent(votes.pairwise), votes.alpha]
        for profile in check.audit.profiles
        if (votes := profile.agreement)
    ]
    header = ["set", "pairs", DisplayName("opinions", "Annotations"), "unanimous", "agreement"]
    header.append(DisplayName("alpha", "Krippendorff's alpha"))
    note = (
        "This counts the pairs with several annotations, including ties, before the data is split. Agreement is how "
        "often two annotations of one pair are the same. Krippendorff's alpha is 0 for chance agreement, and 1 for "
        "complete agreement."
    )
    return Table("agreement", "Agreement between annotators", header, rows, note)


def _overlap(check: DataCheck) -> Table:
    rows: list[list[Cell]] = [
        [shared.name, shared.other, *map(_percent, (shared.pairs, shared.premises, shared.hypotheses, shared.groups))]
        for shared in check.audit.overlaps
    ]
    header: list[str] = [DisplayName("rows of", "Pairs of"), DisplayName("also in", "Compared with")]
    header += ["same pair", "same premise", "same hypothesis", "same group"]
    return Table("overlap", "Overlap", header, rows)


def _one_sided(check: DataCheck) -> Table:
    rows: list[list[Cell]] = [
        [result.scored_on, result.fitted_on, result.premise, result.hypothesis, result.majority]
        for result in check.audit.one_sided
    ]
    header = ["scored on", "fitted on", "premise only", "hypothesis only", "majority label"]
    note = (
        "A bag-of-words model reads only the premise, or only the hypothesis. If it is far more accurate than the "
        "majority label, a model can score well on this data without comparing the two."
    )
    return Table("one-sided", "Accuracy from one side of the pair", header, rows, note, best_per_row(rows, 2, 3, 4))

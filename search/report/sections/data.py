"""The data check as tables, for the report, `check` and `inspect`."""

from nlichain.search.report.table import Cell, Number, Table, Worded, best
from nlichain.search.study.data.check import DataCheck


def data_tables(check: DataCheck) -> list[Table]:
    audit = check.audit
    sets: list[list[Cell]] = [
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
        for profile in audit.profiles
    ]
    overlaps = [
        [
            each.name,
            each.other,
            *(
                None if s is None else Number(s, ".1%")
                for s in (each.pairs, each.premises, each.hypotheses, each.groups)
            ),
        ]
        for each in audit.overlaps
    ]
    votes: list[list[Cell]] = [
        [
            profile.name,
            each.pairs,
            each.opinions,
            Number(each.unanimous, ".1%"),
            Number(each.pairwise, ".1%"),
            each.alpha,
        ]
        for profile in audit.profiles
        if (each := profile.agreement)
    ]
    one_sided: list[list[Cell]] = [
        [each.scored_on, each.fitted_on, each.premise, each.hypothesis, each.majority] for each in audit.one_sided
    ]
    tables = [
        Table(
            "data",
            "Sets",
            [
                "set",
                "pairs",
                "labels",
                Worded("words", "Words in a pair"),
                "cut",
                "skipped",
                "marked",
                "duplicates",
                "conflicts",
            ],
            sets,
            "Words in a pair: median, 95th percentile, most. Cut: pairs that lose tokens to max_length, under the "
            "encoder that cuts most. Marked: pairs with de-identification marks. Conflicts: repeated pairs whose "
            "labels differ.",
        ),
        Table(
            "agreement",
            "Agreement between annotators",
            ["set", "pairs", "opinions", "unanimous", "agreement", Worded("alpha", "Krippendorff's alpha")],
            votes,
            "Pairs with several opinions, ties included, before any split is cut. Agreement: how often two "
            "opinions on one pair are the same. Alpha: Krippendorff's, which is 0 by chance and 1 where all agree.",
        ),
        Table(
            "overlap",
            "Overlap",
            [
                Worded("rows of", "Pairs of"),
                Worded("also in", "Compared with"),
                "same pair",
                "same premise",
                "same hypothesis",
                "same group",
            ],
            overlaps,
        ),
        Table(
            "one-sided",
            "Accuracy from one side of the pair",
            ["scored on", "fitted on", "premise only", "hypothesis only", "majority label"],
            one_sided,
            "A bag-of-words model. Well above the majority label, it means that a model can score without inference.",
            best(one_sided, *([(row, at) for at in (2, 3, 4)] for row in range(len(one_sided)))),
        ),
    ]
    return [table for table in tables if table.rows]

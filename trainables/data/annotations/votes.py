"""The majority vote over several annotations of one pair, and the agreement between annotators."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nlichain.trainables.data.pairs import Pair

TIE = "the annotators are tied"


class Ballot(NamedTuple):
    """One row's annotation of a pair, as it enters the majority vote.

    Attributes:
        labels: The labels that the row votes for.
        annotator: The annotator's name or id, or "" if it is unknown.
        excluded_because: Why the annotation tool excludes the row, or "" if the row counts.
        rejected_labels: The labels that were shown to the annotator, who rejected them.
        file: The file that holds the row, if it has a column of annotators or of statuses.
    """

    labels: tuple[str, ...]
    annotator: str = ""
    excluded_because: str = ""
    rejected_labels: tuple[str, ...] = ()
    file: str = ""


@dataclass
class Count:
    """Decides the majority vote for each pair of one set, and keeps statistics of those votes.

    Attributes:
        undecided: The number of pairs that got no label, by reason.
        tallies: For each combination of two or more votes, the number of pairs that received it.
        n_repeated_rows: The number of rows that repeat a pair under another id, and are kept without a label.
    """

    undecided: Counter[str] = field(default_factory=Counter)
    tallies: Counter[tuple[str, ...]] = field(default_factory=Counter)
    n_repeated_rows: int = 0

    def decide(self, ballots: Sequence[Ballot]) -> str | None:
        """Return the majority label of one pair's annotations, or None for a tie or no vote. Update the statistics.

        A rejection of a label cancels one vote for it. An annotator who repeats the same labels counts once.
        """
        by_voter = [(ballot.annotator or index, ballot) for index, ballot in enumerate(ballots)]
        distinct_votes = {(voter, ballot.labels) for voter, ballot in by_voter}
        distinct_rejections = {(voter, label) for voter, ballot in by_voter for label in ballot.rejected_labels}
        votes = sorted(label for _, labels in distinct_votes for label in labels)
        rejections = sorted(label for _, label in distinct_rejections if label in votes)
        if len(votes) + len(rejections) > 1:
            self.tallies[(*votes, *(f"not {label}" for label in rejections))] += 1
        leaders = (Counter(votes) - Counter(rejections)).most_common(2)
        if len(leaders) == 1 or (leaders and leaders[0][1] > leaders[1][1]):
            return leaders[0][0]
        reasons = [TIE] if leaders else [ballot.excluded_because for ballot in ballots if ballot.excluded_because]
        self.undecided.update(reasons[:1])
        return None


def has_repeated_annotations(pairs: Iterable[Pair], even_if_agreed: bool) -> bool:
    """Return whether two labelled rows have the same id and texts but different labels.

    With `even_if_agreed`, two such rows also count if their labels are equal. This detects several annotations of a
    pair in a table that has no annotator column.
    """
    first_votes: dict[int, object] = {}  # keyed by hash, so that the text of a streamed file is not kept in memory
    votes = ((hash(pair[:3]), row if even_if_agreed else pair.label) for row, pair in enumerate(pairs) if pair.label)
    return any(first_votes.setdefault(key, vote) != vote for key, vote in votes)


def majority_vote(pairs: Sequence[Pair], ballots: Mapping[int, Ballot]) -> tuple[list[Pair], Count]:
    """Combine the rows that annotate the same pair, and give the first of those rows the majority label.

    Rows annotate the same pair if they have the same texts and group. Different ids make them duplicate pairs instead
    if the rows are all one annotator's, or if they are in one file and annotators usually share a pair's id.

    Args:
        pairs: One pair for each row.
        ballots: The annotation of each row that has an annotator, a status or several labels, by index in `pairs`.

    Returns:
        The pairs in their original order, and the statistics of the vote. A later row of a pair is returned without
        a label if it has an id of its own, so that every id gets a prediction.
    """
    cast = [ballots.get(row) or Ballot(tuple(filter(None, [pair.label]))) for row, pair in enumerate(pairs)]
    by_text = _grouped(range(len(pairs)), lambda row: (pairs[row].premise, pairs[row].hypothesis, pairs[row].group))

    def by_id(rows: list[int]) -> list[list[int]]:
        return _grouped(rows, lambda row: pairs[row].id)

    def has_several_annotators(rows: list[int]) -> bool:
        return len({cast[row].annotator for row in rows}) > 1

    share_an_id = [any(map(has_several_annotators, by_id(rows))) for rows in by_text if has_several_annotators(rows)]
    ids_identify_pairs = 2 * sum(share_an_id) > len(share_an_id)
    votes = Count()
    decided: dict[int, Pair] = {}
    for rows in by_text:
        repeats_in_file = len({(cast[row].file, pairs[row].id) for row in rows}) > len({cast[row].file for row in rows})
        are_duplicates = (ids_identify_pairs and repeats_in_file) or not has_several_annotators(rows)
        for pair_rows in by_id(rows) if are_duplicates else [rows]:
            first, *others = (same_id[0] for same_id in by_id(pair_rows))
            decided |= {row: pairs[row]._replace(label=None) for row in others}
            decided[first] = pairs[first]._replace(label=votes.decide([cast[row] for row in pair_rows]))
            votes.n_repeated_rows += len(others)
    return [decided[row] for row in sorted(decided)], votes


def _grouped(rows: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    """Return the rows in groups that have the same key, in the order of each group's first row."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


@dataclass(frozen=True)
class Agreement:
    """The agreement between annotators, over the pairs that have more than one annotation.

    Attributes:
        pairs: The number of pairs with several annotations, including ties.
        opinions: The number of their annotations.
        unanimous: The share of those pairs on which all annotators agree.
        pairwise: The probability that two annotations of one pair are the same.
        alpha: Krippendorff's alpha, or None if all annotations have the same label.
    """

    pairs: int
    opinions: int
    unanimous: float
    pairwise: float
    alpha: float | None

    def describe(self) -> str:
        """Return a message for the user that says how many pairs have several annotations, and how well they agree."""
        alpha = "" if self.alpha is None else f" (Krippendorff's alpha {self.alpha:.2f})"
        return (
            f"{self.pairs:,} pairs have several annotations ({self.opinions:,} in total), which were combined by "
            f"majority vote. The vote is unanimous for {self.unanimous:.1%} of those pairs, and two annotations of one "
            f"pair agree {self.pairwise:.1%} of the time{alpha}"
        )


def agreement(tallies: Mapping[tuple[str, ...], int]) -> Agreement | None:
    """Compute pairwise agreement and Krippendorff's alpha, or return None if no pair has several annotations.

    Args:
        tallies: For each combination of two or more votes, the number of pairs that received it.
    """
    if not tallies:
        return None
    votes_by_label: Counter[str] = Counter()
    matches = 0.0
    for votes, n_pairs in tallies.items():
        for label, count in Counter(votes).items():
            votes_by_label[label] += n_pairs * count
            matches += n_pairs * count * (count - 1) / (len(votes) - 1)
    n_votes = votes_by_label.total()
    n_pairs = sum(tallies.values())
    by_chance = sum(count * (count - 1) for count in votes_by_label.values()) / (n_votes * (n_votes - 1))
    alpha = (matches / n_votes - by_chance) / (1 - by_chance) if len(votes_by_label) > 1 else None
    n_unanimous = sum(count for votes, count in tallies.items() if len(set(votes)) == 1)
    return Agreement(n_pairs, n_votes, n_unanimous / n_pairs, matches / n_votes, alpha)

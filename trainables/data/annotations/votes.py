"""Several opinions on one pair: the vote, and how far they agree."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nlichain.trainables.data.pairs import Pair

TIE = "the annotators are tied"
Tallies = Counter[tuple[str, ...]]


class Ballot(NamedTuple):
    """What one row says of its pair."""

    labels: tuple[str, ...]
    annotator: str = ""
    verdict: str = ""  # why it is not gold, where its tool says so
    against: tuple[str, ...] = ()  # labels that its annotator was shown, and rejected


@dataclass
class Count:
    """What the votes of one set came to."""

    undecided: Counter[str] = field(default_factory=Counter)  # why a pair has no label -> pairs
    tallies: Tallies = field(default_factory=Counter)
    repeats: int = 0  # further rows of a pair that stay, without a label, since they have an id of their own

    def decide(self, ballots: Sequence[Ballot]) -> str | None:
        """The label with the most votes. Rejecting a label cancels a vote for it, and no annotator counts twice."""
        distinct = {(each.annotator or at, each.labels): each.labels for at, each in enumerate(ballots)}
        votes = sorted(label for labels in distinct.values() for label in labels)
        denials = {(each.annotator or at, own) for at, each in enumerate(ballots) for own in each.against}
        denied = sorted(label for _, label in denials if label in votes)
        if len(opinions := (*votes, *(f"not {label}" for label in denied))) > 1:
            self.tallies[opinions] += 1
        top = (Counter(votes) - Counter(denied)).most_common(2)
        if len(top) == 2 and top[0][1] == top[1][1]:
            self.undecided[TIE] += 1
            return None
        if not top and (verdict := next((each.verdict for each in ballots if each.verdict), "")):
            self.undecided[verdict] += 1
        return top[0][0] if top else None


def are_opinions(pairs: Iterable[Pair], even_if_agreed: bool) -> bool:
    """Without a column of annotators: whether some pair stands again under the same id, with another label."""
    first: dict[int, str] = {}  # by hash, so that a stream's text is not kept
    for pair in pairs:
        if pair.label is not None:
            if (same := hash(pair[:3])) in first and (even_if_agreed or first[same] != pair.label):
                return True
            first[same] = pair.label
    return False


def put_to_vote(pairs: Sequence[Pair], ballots: Mapping[int, Ballot]) -> tuple[list[Pair], Count]:
    """Each pair once, where its first row stood. `ballots` are by position, for rows with more to say than a label.

    Rows are of one pair if they share their text and group, and their id too where the ids show that they are pairs'
    and not rows'.
    """
    by_id = len({pair[:3] for pair in pairs}) < len(pairs)
    rows: dict[Hashable, list[int]] = defaultdict(list)
    for at, pair in enumerate(pairs):
        rows[pair.id if by_id else None, pair.premise, pair.hypothesis, pair.group].append(at)
    count, settled = Count(), dict[int, Pair]()
    for same in rows.values():
        cast = {at: ballots.get(at) or Ballot(tuple(filter(None, [pairs[at].label]))) for at in same}
        copies = not by_id and len({each.annotator for each in cast.values()}) == 1
        for first, *others in [[at] for at in same] if copies else [same]:
            settled[first] = pairs[first]._replace(label=count.decide([cast[at] for at in (first, *others)]))
            if not by_id:
                settled |= {at: pairs[at]._replace(label=None) for at in others}
                count.repeats += len(others)
    return [settled[at] for at in sorted(settled)], count


@dataclass(frozen=True)
class Agreement:
    pairs: int  # with several opinions, ties included
    opinions: int
    unanimous: float  # the share of those pairs
    pairwise: float  # how often two opinions on one pair are the same
    alpha: float | None  # Krippendorff's; None where all name one label

    def describe(self) -> str:
        alpha = "" if self.alpha is None else f" (Krippendorff's alpha {self.alpha:.2f})"
        return (
            f"{self.pairs:,} pairs have {self.opinions:,} opinions, which were put to a vote. {self.unanimous:.1%} are "
            f"unanimous, and the agreement between two opinions is {self.pairwise:.1%}{alpha}"
        )


def agreement(tallies: Mapping[tuple[str, ...], int]) -> Agreement | None:
    if not tallies:
        return None
    totals, alike = Counter[str](), 0.0
    for votes, pairs in tallies.items():
        for label, times in Counter(votes).items():
            totals[label] += pairs * times
            alike += pairs * times * (times - 1) / (len(votes) - 1)
    opinions, pairs = totals.total(), sum(tallies.values())
    by_chance = sum(times * (times - 1) for times in totals.values()) / (opinions * (opinions - 1))
    alpha = (alike / opinions - by_chance) / (1 - by_chance) if len(totals) > 1 else None
    unanimous = sum(times for votes, times in tallies.items() if len(set(votes)) == 1)
    return Agreement(pairs, opinions, unanimous / pairs, alike / opinions, alpha)

import pytest

from nlichain.trainables.data.fingerprints import Fingerprints, fingerprints_of

PAIR = ("Café owner given 2.5 mg.", "HER2- tumour")


def test_stored_fingerprints_never_change():
    assert Fingerprints(fingerprints_of([PAIR])).encoded() == "dYlcADbkMAw="


def test_a_set_recognises_a_retyped_pair_and_no_other():
    stored = Fingerprints.decoded(Fingerprints(fingerprints_of([PAIR])).encoded())
    retyped = [("cafe\u0301  owner [**Name**] given 2.5 mg", " her2- tumour.\n")]
    others = [("Café owner given 25 mg.", PAIR[1]), (PAIR[0], "HER2+ tumour"), PAIR[::-1], ("".join(PAIR), "")]
    assert stored.contains(retyped + others).tolist() == [True, False, False, False, False]
    assert Fingerprints().contains([PAIR]).tolist() == [False]
    assert stored.contains([]).tolist() == []


def test_a_word_processors_quotes_dashes_and_spaces_make_no_difference():
    plain = ('The patient\'s "BP" fell. It was 80-90...', "Base excess is -5 in haematology")
    typographic = ("The patient’s “BP” fell.\xa0It was\u200980–90…", "Base excess is \u22125 in haema\xadtology")
    assert Fingerprints(fingerprints_of([plain])).contains([typographic]).tolist() == [True]


def test_damaged_fingerprints_are_refused():
    with pytest.raises(ValueError):
        Fingerprints.decoded("AAAA")

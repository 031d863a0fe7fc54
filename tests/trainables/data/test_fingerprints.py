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


def test_damaged_fingerprints_are_refused():
    with pytest.raises(ValueError):
        Fingerprints.decoded("AAAA")

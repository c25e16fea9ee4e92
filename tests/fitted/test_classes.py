from decimal import Decimal

import pytest

from cwc_spark.errors import InputError
from cwc_spark.fitted.classes import Classes, choose_classes


@pytest.mark.parametrize(
    ("rows", "kind", "expected"),
    [
        ({0: 40, 1: 60}, "int", (0, 1)),
        ({0: 60, 1: 40}, "int", (0, 1)),
        ({True: 1, False: 9, None: 3}, "boolean", (False, True)),
        ({"10": 1, "9": 2, "9.0": 1}, None, (9, 10)),
        ({"-1": 1, "1": 2}, "string", ("-1", "1")),
        ({"YES": 5, "yes": 1, "No ": 4, "no": 1, "NA": 2, "": 1}, None, ("no", "yes")),
        ({Decimal("1.00"): 1, Decimal("0.00"): 1}, "decimal(3,2)", ("0.00", "1.00")),
        ({"t": 1, "f": 2, "None": 1}, None, ("f", "t")),
        ({"+1": 1, "-1": 2}, "string", ("-1", "+1")),
        ({"true": 3, "T": 1, "1.0": 1, "false": 2, "0": 1}, None, ("false", "true")),
        ({1.0: 1, 0.0: 1, float("nan"): 1}, "double", (0.0, 1.0)),
    ],
)
def test_class_1_never_depends_on_frequency(rows, kind, expected):
    assert choose_classes(rows, "y", kind, None).labels == expected


def test_none_is_a_label_beside_one_other():
    assert choose_classes({"None": 9, "Fraud": 1}, "y", None, "fraud").labels == ("None", "Fraud")


@pytest.mark.parametrize(
    ("rows", "positive", "message"),
    [
        ({"a": 1}, None, "only one label, 'a'"),
        ({"yes": 9000, "no": 90_000, "ys": 900, "Y": 5000}, None, "more than two labels.*'Y', 'ys' in only 5,900"),
        ({0: 9000, 1: 900, 2: 3}, None, "more than two labels: 0 and 1, and then 2"),
        (dict.fromkeys(range(1001), 50), None, "more than 1,000 labels"),
        ({n / 4: 50 for n in range(40)}, None, "looks like a measurement"),
        ({f"c{n}": 1 for n in range(400)}, None, "looks like an id"),
        ({"None": 9, "Minor": 2, "Major": 1}, "Major", "more than two labels: 'Major', 'Minor', 'None'"),
        ({"yes": 9, "no": 9, "ys": 1}, None, "more than two"),
        ({None: 1}, None, "no labels"),
        ({"g": 1, "h": 1}, None, "--positive"),
        ({"g": 1, "h": 1}, "x", "'g', 'h'"),
    ],
)
def test_bad_labels_are_named(rows, positive, message):
    with pytest.raises(InputError, match=message):
        choose_classes(rows, "y", "string", positive)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"b": 50, "C": 90, "a": 2, "A ": 38}, ("a", "b", "C")),
        ({"Sales": 50, "sales": 50, "legal": 90, "other": 90}, ("legal", "other", "sales")),
        ({"1": 50, "1.0": 50, "2": 90, "3": 90}, (1, 2, 3)),
        ({"10": 50, "9": 90, "2": 70}, (2, 9, 10)),
        ({"type_a": 900, "type_b": 800, "type_c": 90}, ("type_a", "type_b", "type_c")),
        ({"ok": 99_000, "theft": 600, "scam": 400}, ("ok", "scam", "theft")),
        ({"t": 50, "f": 50, "n": 50, "y": 50, "a": 1}, ("a", "f", "n", "t", "y")),
    ],
)
def test_many_classes_are_in_order_of_their_labels(rows, expected):
    assert choose_classes(rows, "y", None, None).labels == expected


def test_listed_classes_keep_their_order_and_need_no_rows():
    assert choose_classes({1: 900, 3: 900, 2: 1}, "y", "int", None, ["3", "2", "1", "0"]).labels == (3, 2, 1, 0)
    assert choose_classes({"g": 1, "h": 1}, "y", None, None, ["h", "g"]).labels == ("h", "g")
    for given, message in ((["1", "2"], "holds 3, which"), (["1", "3", "3.0"], "once"), (["1", "3", "x"], "type int")):
        with pytest.raises(InputError, match=message):
            choose_classes({1: 9, 3: 9}, "y", "int", None, given)


def test_unknown_labels_are_named():
    with pytest.raises(InputError, match=r"'<=50K\.', '>50K\.'"):
        choose_classes({"<=50K": 1, ">50K": 1}, "y", None, ">50K").codes([" <=50K.", " >50K."], "y")


def test_labels_are_known_in_any_spelling():
    flags = choose_classes({True: 1, False: 1}, "y", "boolean", None)
    assert list(flags.codes(["t", "F", "1.0", "0", "yes", "None"], "y").values()) == [1, 0, 1, 0, 1]
    assert choose_classes({"007": 1, "7": 1}, "y", None, "007").codes([7.0, "007"], "y") == {7.0: 0, "007": 1}
    for labels, stranger in ((("F", "M"), False), (("Minor", "Major"), "None")):
        with pytest.raises(InputError, match="does not know"):
            choose_classes(dict.fromkeys(labels, 1), "y", None, labels[1]).codes([stranger], "y")


def test_na_among_many_words_is_a_class_or_missing_as_the_user_says():
    rows = {"NA": 90, "EU": 80, "APAC": 70, "LATAM": 60, "": 5}
    with pytest.raises(InputError, match=r"'NA' in 90 rows.*--classes"):
        choose_classes(rows, "y", None, None)
    named = choose_classes(rows, "y", None, None, ["NA", "EU", "APAC", "LATAM"])
    assert Classes(named.labels, "string").codes(rows, "y") == {"NA": 0, "EU": 1, "APAC": 2, "LATAM": 3}
    assert "NA" not in choose_classes(rows, "y", None, None, ["EU", "APAC", "LATAM"]).codes(rows, "y")
    assert choose_classes({"NA": 9, "EU": 9}, "y", None, "na", ["NA", "EU"]).labels == ("EU", "NA")


@pytest.mark.parametrize(("labels", "positive"), [("yes no", None), ("0 1", None), ("1 2 3", None), ("EU US", "US")])
def test_na_is_missing_beside_two_classes_or_numbers(labels, positive):
    rows = dict.fromkeys([*labels.split(), "NA"], 50)
    assert list(choose_classes(rows, "y", None, positive).codes(rows, "y")) == labels.split()


@pytest.mark.parametrize("labels", [("1.1", "1.10", "1.2", "2.1"), ("1.1", "1.10", "1.2"), ("a", "A", "b", "c")])
def test_spellings_that_may_be_two_classes_are_kept_apart_or_merged_as_the_user_says(labels):
    rows = dict.fromkeys(labels, 50)
    with pytest.raises(InputError, match="one class or two"):
        choose_classes(rows, "y", None, None)
    apart = choose_classes(rows, "y", None, None, labels)
    assert apart.labels == labels and list(map(apart.code, labels)) == list(range(len(labels)))
    assert list(choose_classes(rows, "y", None, None, labels[1:]).codes(rows, "y").values())[:3] == [0, 0, 1]
    with pytest.raises(InputError, match="does not know"):
        apart.codes([1.1], "y")

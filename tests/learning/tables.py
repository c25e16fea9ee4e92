"""Tables in memory as samples, and a boosted model with every kind of derived number."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from cwc_spark.fitted.derived import derive
from cwc_spark.fitted.inputs import Batch, Input
from cwc_spark.learning import network
from cwc_spark.learning.blend import Member, Weighing
from cwc_spark.learning.boosting import boost
from cwc_spark.learning.moments import Fit
from cwc_spark.learning.rates import Counted
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.times import with_time_features
from cwc_spark.learning.vocabulary import learn_input
from cwc_spark.values.calendar import Calendar

KINDS = {"paid": "time", "opened": "time", "note": "words"}
WORDS = ["Refund", "card", "LOST", "it's", "École", "ΣΟΦΟΣ", "100%", "a\\b", "x_y", "${v}", "top\u00a0up", "[late]"]


def sample(columns, labels, kinds=None, zone="UTC"):
    frame, labels = pd.DataFrame(columns).rename(columns=str), np.asarray(labels, int)
    kinds = {name: "category" if frame[name].dtype == object else "number" for name in frame} | (kinds or {})
    raw = [
        Input(name, kind, "number" if kind == "number" else "text", calendar=Calendar(zone))
        for name, kind in kinds.items()
    ]
    inputs = [learn_input(source, frame[source.column]) for source in raw]
    batch = with_time_features(Batch.decode(inputs, [frame[name] for name in frame], len(frame)))[0]
    return Sample(batch, labels, np.ones(len(frame)), np.arange(len(frame)) % 4, max(2, int(labels.max()) + 1))


def tickets(rows, seed=0, classes=2):
    """Its label depends on a bend, a pair of categories, the hour in Oslo, an account's age and a word."""
    random = np.random.default_rng(seed)
    paid = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(random.integers(0, 4 * 365 * 86400, rows), "s")
    age, shop, city = random.integers(0, 900, rows), random.integers(0, 14, rows), random.integers(0, 5, rows)
    frame = pd.DataFrame(
        {
            "amount": np.where(random.random(rows) < 0.05, np.nan, random.normal(size=rows).round(2)),
            "size": random.normal(size=rows),
            "shop": [f"s'{number}" for number in shop],
            "city": [f"c{number}" for number in city],
            "paid": paid.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "opened": np.where(age % 20, (paid - pd.to_timedelta(age, "D")).strftime("%Y-%m-%d"), ""),
            "note": [", ".join(random.choice(WORDS, 3)) for _ in range(rows)],
        }
    )
    parts = [
        1.5 * frame.amount.fillna(2) * frame["size"] + 2.5 * ((shop + city) % 2) - 1,
        2.5 * (paid.tz_convert("Europe/Oslo").hour < 6) - age / 300 + 2 * frame.note.str.contains("École"),
    ]
    if classes == 2:
        return frame, (random.random(rows) < expit(parts[0] + parts[1])).to_numpy(int)
    return frame, (np.array([*parts, *np.zeros((classes - 2, rows))]) + random.gumbel(size=(classes, rows))).argmax(0)


@cache
def boosted_scorer(classes=2):
    training = sample(*tickets(4000, 0, classes), KINDS, "Europe/Oslo")
    rounds = {"deep trees": 5, "shallow trees": 5, "random trees": 3, "network": 1}
    with patch.object(network, "_NEURONS", (12, 8)):
        members = list(boost(training, 0, rounds)[0].values())
    paired = Counted(("city", "<hour of paid>"), training, {"<hour of paid>": (2, 20)}).rates()
    members.append(Member.of_outputs(paired, paired.outputs[: np.size(training.prior)], []))
    weighing = Weighing([member.margins(training.batch) for member in members], training, 0.3)
    whole = weighing.whole(members, Fit(weighing.start.weights + 0.1 * (classes == 2), weighing.start.intercept))
    return whole.fit.scorer(derive(training.batch, whole.derived), whole.terms)

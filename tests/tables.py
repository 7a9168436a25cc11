"""Tables that several tests train on."""

import numpy as np
import pandas as pd


def make_birds(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    species = rng.integers(0, 3, row_count)
    frame = pd.DataFrame(
        {
            "Row": np.arange(1, row_count + 1),
            "ring": [f"R-{number}" for number in rng.permutation(row_count)],
            "Mass": (3000 + 600 * species + rng.normal(0, 400, row_count)).round(),
            "bill": (40 + 3 * (species == 1) + rng.normal(0, 2, row_count)).round(1),
            "island": np.array(["Dream", "Biscoe, north", "Torgersen"])[(species + (rng.random(row_count) < 0.3)) % 3],
            "species": np.array(["Adelie", "=Gentoo", "Chinstrap"])[species],
        }
    )
    frame.loc[::17, "bill"] = np.nan
    return frame


def make_loans(row_count=600, seed=0):
    """Create loans of which about one in eight is bad. The risk increases with the debt."""
    rng = np.random.default_rng(seed)
    debt = rng.normal(size=row_count)
    bad = debt + rng.normal(0, 0.5, row_count) > 1.3
    return pd.DataFrame(
        {"debt": debt.round(3), "age": rng.integers(20, 70, row_count), "status": np.where(bad, "bad", "good")}
    )


TOPICS = {
    "billing": ["invoice", "refund", "charged", "payment", "receipt"],
    "delivery": ["parcel", "courier", "tracking", "arrived", "shipping"],
    "login": ["password", "locked", "account", "username", "signin"],
}
_FILLERS = ["the", "my", "is", "was", "please", "help", "with", "today", "again", "still", "and", "not", "why", "how"]


def make_support_requests(row_count=300, seed=0):
    """Create texts with two words from their team's topic among filler words, and a sender's name."""
    rng = np.random.default_rng(seed)
    teams = rng.choice(list(TOPICS), row_count)
    bodies = [" ".join(rng.permutation([*rng.choice(TOPICS[team], 2), *rng.choice(_FILLERS, 7)])) for team in teams]
    words = ["".join(rng.choice(list("aeioulmnrst"), 6)).title() for _ in range(2 * row_count)]
    senders = [f"{first} {last}" for first, last in zip(words[:row_count], words[row_count:], strict=True)]
    return pd.DataFrame({"body": bodies, "sender": senders, "size": rng.normal(size=row_count), "team": teams})

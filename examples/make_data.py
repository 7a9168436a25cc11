"""Writes the tutorial's CSV files to the current directory."""

import csv

import numpy as np
from sklearn.datasets import load_wine, make_blobs, make_circles


def save(path, X, y, columns=("x", "y")):
    header = ",".join([*columns, "label"])
    np.savetxt(path, np.column_stack([X, y]), fmt="%.5g", delimiter=",", header=header, comments="")
    print(f"{path}: {len(y)} rows")


def save_columns(path, columns):
    rows = list(zip(*columns.values(), strict=True))
    with open(path, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])
    print(f"{path}: {len(rows)} rows")


def save_loans(path, row_count, seed):
    """Write synthetic loans with ids, text and missing values. About one in ten is bad."""
    rng = np.random.default_rng(seed)
    income = rng.lognormal(10.8, 0.5, row_count).round(-2)
    amount = rng.lognormal(9.3, 0.6, row_count).round(-2)
    late_payments = rng.poisson(0.5, row_count)
    purpose = rng.choice(["car", "home", "business", "holiday"], row_count)
    risk = (
        2 * np.log(amount / income)
        + 1.2 * late_payments
        + 1.5 * (purpose == "business")
        + rng.normal(0, 0.8, row_count)
    )
    columns = {
        "id": [f"L{seed}-{row:04}" for row in range(row_count)],
        "income": np.where(rng.random(row_count) < 0.03, "", income.astype(int).astype(str)),
        "amount": amount.astype(int),
        "late_payments": late_payments,
        "purpose": purpose,
        "age": rng.integers(20, 70, row_count),
        "status": np.where(risk > 0.7, "bad", "good"),
    }
    save_columns(path, columns)


def save_tickets(path, row_count):
    """Write synthetic messages to a shop, composed from a few phrases."""
    rng = np.random.default_rng(0)
    openings = ["Hello,", "Hi there,", "Good morning,", "Urgent:", "Sorry to bother you, but", "Once again,"]
    closings = ["Please help.", "What can I do?", "Thanks in advance.", "It has been a week.", "Call me back."]
    complaints = {
        "billing": [
            "I was charged twice",
            "the invoice is wrong",
            "my refund is late",
            "the payment did not go through",
        ],
        "delivery": [
            "the package never came",
            "the courier was rude",
            "my parcel is damaged",
            "tracking shows nothing",
        ],
        "login": ["I forgot my password", "my account is locked", "the reset link has expired", "I cannot sign in"],
    }
    teams = rng.choice(list(complaints), row_count)
    messages = [
        f"{rng.choice(openings)} {rng.choice(complaints[team])} (no. {rng.integers(1000, 9999)}). "
        f"{rng.choice(closings)}"
        for team in teams
    ]
    save_columns(path, {"message": messages, "team": teams})


save_loans("loans.csv", 2000, seed=0)
save_loans("loans-holdout.csv", 1000, seed=1)
save_tickets("tickets.csv", 300)

save("two.csv", *make_blobs(80, centers=[(-2, -1), (2, 1)], cluster_std=0.8, random_state=0))
save("four.csv", *make_blobs(160, centers=[(-3, -2), (3, -3), (-2, 3), (3, 3)], cluster_std=0.9, random_state=0))
save("rings.csv", *make_circles(200, noise=0.08, factor=0.5, random_state=0))

wine = load_wine()
is_held_out = np.arange(len(wine.target)) % 3 == 0
save("wine.csv", wine.data[~is_held_out], wine.target[~is_held_out], wine.feature_names)
save("wine-holdout.csv", wine.data[is_held_out], wine.target[is_held_out], wine.feature_names)

"""How well a bigram, token counts and Rényi efficiency rank tokenizers as decoder trials do.

Each of RESULTS is the results folder of a run of trials.yaml, on one set of languages.
"""

import argparse
from pathlib import Path

import pandas as pd


def measures(results: Path, text: str) -> pd.DataFrame:
    """A row for each tokenizer. For every measure but the Gini coefficient, lower is better."""
    table = pd.read_parquet(results / "summary.parquet").set_index("tokenizer")
    trials = pd.read_parquet(results / "trials.parquet")
    trials = trials[trials["text"] == text].assign(bits=lambda rows: rows["bits_per_sentence"])
    trials["bytes"] = trials["bits"] / trials["bits_per_byte"]
    totals = trials.pivot_table(["bits", "bytes"], "tokenizer", "model")
    losses = totals["bits"] / totals["bytes"]
    table = table.join(losses).assign(tokens=table["tokens_per_sentence"])
    table["renyi"] = -table["renyi_efficiency"]
    by_seed = trials[trials["model"] == "decoder"].pivot_table(
        ["bits", "bytes"], "tokenizer", "seed"
    )
    table = table.join((by_seed["bits"] / by_seed["bytes"]).add_prefix("seed"))
    return table.assign(languages=" ".join(sorted(set(trials["language"]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--text", choices=["eval", "holdout"], default="eval")
    given = parser.parse_args()
    table = pd.concat(measures(results, given.text) for results in given.results)
    columns = ["decoder", "bigram", "tokens", "renyi"]
    groups = table.groupby(["languages", "vocab_size"])
    print(table[["languages", *columns, "gini"]].round(3).to_string(), end="\n\n")
    correlations = groups[columns].apply(lambda rows: rows.rank().corr()["decoder"].drop("decoder"))
    print("Spearman's rank correlation with the decoder's loss")
    print(correlations.round(2), correlations.mean().round(2), sep="\n")
    seeds = groups[["seed1", "seed2"]].apply(lambda rows: rows.rank().corr().iloc[0, 1])
    print("\nThe same between the first two seeds", seeds.round(2), sep="\n")


if __name__ == "__main__":
    main()

"""Multiple imputation of a table with scattered missing cells, numeric and categorical.

The numeric columns are jointly normal, about a mean to which each categorical column adds an
effect: the general location model of Olkin and Tate (1961). The categorical columns depend on each
other through a latent class. Cells are taken to be missing at random. Imputed numbers are not
rounded or bounded, so take logs of a skewed, positive column first.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import gibbsdsl as gd


def build(numeric, levels, classes=8):
    """The model for so many `numeric` columns, and categorical ones with these many `levels`."""
    built = gd.Model("imputation")
    categories = [f"category{i}" for i in range(len(levels))]

    def design(rows, *codes):
        indicators = [jax.nn.one_hot(c, n) for c, n in zip(codes, levels, strict=True)]
        return jnp.concatenate([jnp.ones((rows, 1)), *indicators], axis=1)

    def numbers(design, effects, precision):
        return dist.MultivariateNormal(design @ effects, precision_matrix=precision)

    def group(share, rows):
        return dist.Categorical(share).expand([rows])

    def category(odds, group):
        return dist.Categorical(odds[group])

    if numeric:
        built.declare(
            effects=dist.Normal(0.0, 2.0).expand([1 + sum(levels), numeric]),
            precision=dist.Wishart(numeric + 1.0, np.eye(numeric)),
        )
        built.deterministic(design, inputs=["rows", *categories], record=False)
        built.observed(numbers)
    if levels:
        built.declare(share=dist.Dirichlet(np.ones(classes)))
        built.variable(group)
    for i, count in enumerate(levels):
        built.declare(**{f"odds{i}": dist.Dirichlet(np.full((classes, count), 0.5))})
        built.observed(category, name=categories[i], inputs=[f"odds{i}", "group"])
    return built


class Encoding:
    """A data frame as the model's data: standardised numbers, and codes for all other columns."""

    def __init__(self, table):
        if empty := list(table.columns[table.isna().all()]):
            raise ValueError(f"the columns {empty} have no values to impute from")
        self.table = table
        numeric = table.select_dtypes("number").astype(float)
        self.numeric, self.mean = list(numeric), numeric.mean().to_numpy()
        self.scale = numeric.std(ddof=0).replace(0, 1).to_numpy()
        self.data, self.levels = {"rows": len(table)}, {}
        if self.numeric:
            self.data["numbers"] = (numeric.to_numpy() - self.mean) / self.scale
        for i, column in enumerate(table.columns.drop(self.numeric)):
            codes, self.levels[column] = pd.factorize(table[column])
            self.data[f"category{i}"] = np.ma.masked_less(codes, 0)

    def model(self, classes=8):
        return build(len(self.numeric), [len(found) for found in self.levels.values()], classes)

    def missing(self):
        """The names that the missing cells have in the posterior."""
        holes = self.table.isna().any()
        names = [f"category{i}_missing" for i, column in enumerate(self.levels) if holes[column]]
        return names + ["numbers_missing"] * bool(holes[self.numeric].any())

    def filled(self, draw):
        """The table, with its missing cells from one draw."""
        result = self.table.copy()
        if "numbers_missing" in draw:
            values = self.data["numbers"].copy()
            values[np.isnan(values)] = draw["numbers_missing"]
            for column, new in zip(self.numeric, (self.mean + self.scale * values).T, strict=True):
                if result[column].hasnans:
                    result[column] = result[column].astype(float).where(result[column].notna(), new)
        for i, (column, found) in enumerate(self.levels.items()):
            if (name := f"category{i}_missing") in draw:
                result.loc[result[column].isna(), column] = found[np.asarray(draw[name])]
        return result


def impute(table, copies=20, classes=8, **options):
    """Completed copies of a data frame, from evenly spaced draws. `options` go to `gd.sample`.

    Columns of strings, booleans or pandas categories are categorical. More `classes` allow more
    intricate dependence between them.
    """
    encoding = Encoding(table)
    if not encoding.missing():
        return [table.copy() for _ in range(copies)]
    draws = gd.sample(encoding.model(classes), encoding.data, keep=encoding.missing(), **options)
    cells = {name: np.concatenate(draws.posterior[name].to_numpy()) for name in encoding.missing()}
    total = draws.posterior.sizes["chain"] * draws.posterior.sizes["draw"]
    if copies > total:
        raise ValueError(f"{copies} copies need as many draws, but there are {total}")
    picks = np.arange(copies) * total // copies
    return [encoding.filled({name: cells[name][pick] for name in cells}) for pick in picks]


def example_table():
    """Simulated: 200 trees, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=200)
    wet = rng.random(200) < np.array([0.2, 0.5, 0.9])[kind]
    girth = rng.normal(np.array([90.0, 150.0, 120.0])[kind], 15)
    table = pd.DataFrame(
        {
            "species": np.array(["birch", "oak", "willow"])[kind],
            "soil": np.where(wet, "wet", "dry"),
            "girth": girth.round(),
            "height": rng.normal(5 + girth / 10 + 3 * wet, 1.5).round(1),
        }
    )
    return table.mask(rng.random(table.shape) < 0.1)


def example_data():
    return Encoding(example_table()).data


model = Encoding(example_table()).model()

if __name__ == "__main__":
    trees = example_table()
    completed = impute(trees, warmup=300, draws=500, seed=1)
    gaps = trees.index[trees.isna().any(axis=1)][:5]
    print(trees.loc[gaps], *(copy.loc[gaps].round(1) for copy in completed[:2]), sep="\n\n")
    # Rubin's rules: the variance within the copies, plus that between them.
    heights = np.array([copy["height"] for copy in completed])
    within, between = heights.var(1, ddof=1).mean() / len(trees), heights.mean(1).var(ddof=1)
    error = np.sqrt(within + (1 + 1 / len(completed)) * between)
    print(f"\nMean height: {heights.mean():.2f} +- {error:.2f}")

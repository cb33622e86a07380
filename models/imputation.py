"""Multiple imputation of a table with scattered missing cells, numeric and categorical.

The numeric columns are jointly normal, about a mean to which each categorical column adds an
effect: the general location model of Olkin and Tate (1961). Each categorical column depends on
those just before it, so put related ones side by side. Cells are taken to be missing at random.
Imputed numbers are not rounded or bounded, so take logs of a skewed, positive column first.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import gibbsdsl as gd


def add_category(model, levels, most_strata):
    """The last of the columns with these `levels`, given as many earlier ones as fit the limit."""
    last = len(levels) - 1
    first = next(i for i in range(last + 1) if math.prod(levels[i:last]) <= most_strata)

    def category(odds, *earlier):
        return dist.Categorical(odds[earlier])

    model.declare(**{f"odds{last}": dist.Dirichlet(np.full(levels[first:], 0.5))})
    inputs = [f"odds{last}", *(f"category{i}" for i in range(first, last))]
    model.observed(category, name=f"category{last}", inputs=inputs)


def add_numbers(model, levels, holes):
    """The numeric columns, whose missing cells `holes` marks."""
    rows, columns = holes.shape
    model.declare(
        effects=dist.Normal(0.0, 2.0).expand([1 + sum(levels), columns]),
        precision=dist.Wishart(columns + 1.0, np.eye(columns)),
    )

    def mean(effects, *codes):
        indicators = [jax.nn.one_hot(c, n) for c, n in zip(codes, levels, strict=True)]
        return jnp.concatenate([jnp.ones((rows, 1)), *indicators], axis=1) @ effects

    inputs = ["effects", *(f"category{i}" for i in range(len(levels)))]
    model.deterministic(mean, inputs=inputs, record=False)

    # A missing number is sampled as its gap from the mean, so that it follows a change of
    # category. As a plain missing cell, it would pin a row's missing category to its first guess.
    place = np.maximum(holes.cumsum() - 1, 0).reshape(holes.shape)
    if holes.any():
        model.declare(gap=gd.Real(int(holes.sum())))
        model.deterministic(lambda mean, gap: mean[holes] + gap, name="imputed")

    def scatter(numbers, mean, precision, gap=None):
        residual = numbers - mean if gap is None else jnp.where(holes, gap[place], numbers - mean)
        normal = dist.MultivariateNormal(jnp.zeros(columns), precision_matrix=precision)
        return gd.logp(normal, residual)

    inputs = ["numbers", "mean", "precision", *["gap"] * bool(holes.any())]
    model.logdensity(scatter, inputs=inputs)


class Imputer:
    """The `model` and `data` for a frame: standardised numbers, and codes for other columns.

    `missing` names the missing cells in the posterior.
    """

    def __init__(self, table, most_strata=64):
        if empty := list(table.columns[table.isna().all()]):
            raise ValueError(f"the columns {empty} have no values to impute from")
        self.table, self.numbers = table, table.select_dtypes("number").astype(float)
        self.model, self.data, self.missing = gd.Model("imputation"), {}, []
        self.labels, levels = {}, []
        for i, column in enumerate(table.columns.drop(self.numbers.columns)):
            codes, self.labels[column] = pd.factorize(table[column])
            levels.append(len(self.labels[column]))
            add_category(self.model, levels, most_strata)
            self.data[f"category{i}"] = np.ma.masked_less(codes, 0)
            self.missing += [f"category{i}_missing"] * table[column].hasnans
        self.holes = self.numbers.isna().to_numpy(bool)
        self.shift, self.scale = self.numbers.mean(), self.numbers.std(ddof=0).replace(0, 1)
        if self.holes.size:
            add_numbers(self.model, levels, self.holes)
            self.data["numbers"] = ((self.numbers - self.shift) / self.scale).fillna(0).to_numpy()
            self.missing += ["imputed"] * bool(self.holes.any())

    def filled(self, draw):
        """The table, with its missing cells from one draw."""
        result, standard = self.table.copy(), np.zeros(self.holes.shape)
        standard[self.holes] = draw.get("imputed", [])
        numbers = self.numbers.mask(self.holes, self.shift.values + self.scale.values * standard)
        for column in numbers.columns[self.holes.any(0)]:
            result[column] = numbers[column]
        for i, (column, labels) in enumerate(self.labels.items()):
            if (name := f"category{i}_missing") in draw:
                result.loc[result[column].isna(), column] = labels[draw[name]]
        return result


def impute(table, copies=20, most_strata=64, **options):
    """Completed copies of a data frame, from evenly spaced draws. `options` go to `gd.sample`.

    Columns of strings, booleans or pandas categories are categorical. Each depends on as many
    earlier ones as have at most `most_strata` combinations.
    """
    imputer = Imputer(table, most_strata)
    if not imputer.missing:
        return [table.copy() for _ in range(copies)]
    posterior = gd.sample(imputer.model, imputer.data, keep=imputer.missing, **options).posterior
    cells = {name: np.concatenate(posterior[name].to_numpy()) for name in imputer.missing}
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    if copies > total:
        raise ValueError(f"{copies} copies need as many draws, but there are {total}")
    picks = np.arange(copies) * total // copies
    return [imputer.filled({name: cells[name][pick] for name in cells}) for pick in picks]


def example_table(scale=1):
    """Simulated: 200 trees, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=200 * scale)
    wet = rng.random(len(kind)) < np.array([0.2, 0.5, 0.9])[kind]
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
    return Imputer(example_table()).data


model = Imputer(example_table()).model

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

"""Data from pandas, polars, Arrow and xarray, as the model's functions receive it."""

from decimal import Decimal

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import gibbsdsl as gd
from gibbsdsl.model.data import Dataset, is_boolean, numeric
from tests.harness import assert_mean

model = gd.Model()
model.variable(lambda soil: dist.Normal(soil, 100.0), name="level", dims="site")
model.observed(lambda level, site: dist.Normal(level[site], 0.01), name="y", dims="plant")

COLUMNS = {"site": ["up", "down", "up"], "y": [1, None, 3], "soil": [True, None, False]}
ENUM = pl.Enum(["up", "mid", "down"])


def received(data, name, coords=None, of=model):
    return numeric(name, Dataset(data, coords, of).column(name)).tolist()


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS).set_index("site"),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"y": pl.Decimal(5, 2), "site": pl.Categorical}),
        pl.DataFrame(COLUMNS).to_dict(),
        pa.table(COLUMNS),
        xr.Dataset({name: ("plant", column) for name, column in COLUMNS.items()}),
    ],
)
def test_nullable_columns(frame):
    assert received(frame, "site", "site") == [1, 0, 1]
    np.testing.assert_equal(received(frame, "y"), [1, np.nan, 3])
    np.testing.assert_equal(received(frame, "soil"), [1, np.nan, 0])
    assert is_boolean(Dataset(frame, None, model).column("soil"))


@pytest.mark.parametrize(
    ("column", "labels", "codes"),
    [
        (pd.Categorical(COLUMNS["site"], ["up", "mid", "down"]), ["up", "mid", "down"], [0, 2, 0]),
        (pl.Series(COLUMNS["site"], dtype=ENUM), ["up", "mid", "down"], [0, 2, 0]),
        (pl.Series(COLUMNS["site"], dtype=pl.Categorical), ["down", "up"], [1, 0, 1]),
        (pd.Series([30, 10, 30], dtype="category"), [10, 30], [1, 0, 1]),
        (pd.cut(pd.Series([1, 7, 2]), [0, 5, 9]), ["(0, 5]", "(5, 9]"], [0, 1, 0]),
    ],
)
def test_a_categorical_is_coded_without_being_asked(column, labels, codes):
    assert received({"site": column}, "site") == codes
    assert Dataset({"site": column, "unread": column}, None, model).coords.keys() == {"site"}
    assert Dataset({"site": column}, None, model).coords["site"].tolist() == labels


def test_categories_that_label_no_dimension_stay_numbers():
    assert received({"y": pd.Series([5, 1], dtype="category")}, "y") == [5, 1]


def test_long_ids_beside_a_null_stay_distinct():
    ids = [2**60 + 1, None, 2**60]
    for column in (pl.Series(ids), pd.Series(ids, dtype="Int64"), pa.chunked_array([ids])):
        np.testing.assert_equal(received({"site": column}, "site", "site"), [1, np.nan, 0])


def test_columns_of_lists_decimals_and_dates():
    for rows in (pd.Series([[1, 2], [3, 4]]), pl.Series([[1, 2], [3, 4]])):
        assert received({"y": rows}, "y") == [[1, 2], [3, 4]]
    assert received({"y": [Decimal("1.5")]}, "y") == [1.5]
    with pytest.raises(gd.ModelError, match="dates or durations"):
        received({"y": pd.date_range("2020", periods=2)}, "y")


def test_labelled_arrays_follow_the_coordinates():
    soil = pd.Series([1.0, 2.0], pd.Index(["up", "down"], name="site"))
    for value in (soil, soil.to_xarray()):
        assert received({"site": COLUMNS["site"], "soil": value}, "soil", "site") == [2, 1]
        with pytest.raises(gd.ModelError, match="label 'down'"):
            received({"soil": value}, "soil", {"site": ["up"]})
    assert received({"site": soil.index, "soil": soil}, "soil", "site") == [1, 2]
    assert received({"y": soil.rename_axis(None)}, "y", {"plant": ["down", "up"]}) == [2, 1]


def test_xarray_axes_go_by_name_and_its_coordinates_can_be_read():
    table = gd.Model()
    table.observed(lambda time: dist.Normal(time, 1.0), name="y", dims=("site", "time"))
    data = xr.Dataset({"y": (("time", "site"), [[1, 2], [3, 4]])}, {"time": [5, 9]})
    assert received(data, "y", of=table) == [[1, 3], [2, 4]]
    assert received(data, "time", of=table) == [5, 9]
    assert gd.simulate(table, data, draws=1).prior_predictive["time"].values.tolist() == [5, 9]


def test_labels_reach_the_draws_and_the_predictions():
    data = {
        "site": pl.Series(["up", "down", "mid"], dtype=ENUM),
        "y": xr.DataArray([1.0, 3.0, 2.0], {"plant": ["ash", "elm", "yew"]}),
        "soil": xr.DataArray([3.0, 2.0, 1.0], {"site": ["down", "mid", "up"]}),
    }
    draws = gd.sample(model, data, seed=1)
    assert_mean(draws.posterior["level"].sel(site=["up", "mid", "down"]), [1, 2, 3])
    assert draws.observed_data["y"].sel(plant="elm") == 3
    new = pd.DataFrame({"site": pd.Categorical(["down", "up"])})
    assert_mean(gd.predict(model, draws, new, seed=1).posterior_predictive["y"], [3, 1])

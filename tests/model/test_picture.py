"""The factor graph that a model shows in a notebook."""

from xml.etree import ElementTree

import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.model.layers import arrange
from models import denoise, mixture, pumps

SVG = "{http://www.w3.org/2000/svg}"


def parts(model):
    """The kind and label of each node, and the number of edges."""
    root = ElementTree.fromstring(model._repr_svg_())
    nodes = [(g.get("class"), g.findtext(f"{SVG}text")) for g in root.findall(f"{SVG}g[@class]")]
    return nodes, len(root.findall(f"{SVG}path"))


def test_each_distribution_is_a_factor_between_a_variable_and_what_it_reads():
    nodes, edges = parts(pumps.model)
    assert {node for node in nodes if node[0] != "factor"} == {
        *(("variable", name) for name in ("alpha", "beta", "rate")),
        ("observed", "failures"),
        ("data", "hours"),
    }
    assert (nodes.count(("factor", None)), edges) == (4, 8)
    assert pumps.model._repr_svg_() in pumps.model._repr_html_()


def test_a_domain_is_no_factor():
    nodes, _ = parts(denoise.model)
    assert [label for kind, label in nodes if kind == "factor"] == ["fidelity", "smoothness"]


def test_a_prior_reads_the_observations_as_data():
    assert {("data", "points"), ("observed", "points")} <= set(parts(mixture.model)[0])


def test_names_stay_text_and_a_long_model_is_cut():
    model = gd.Model("<script>")
    model.declare(**{"<b>0": dist.Normal(0.0, 1.0)})
    for i in range(1, 2000):
        model.variable(dist.Normal, name=f"<b>{i}", inputs=[f"<b>{i - 1}"])
    assert ("variable", "<b>1") in parts(model)[0]
    assert "<script>" not in model._repr_html_()
    assert "1,940 more" in model._repr_html_()


@pytest.mark.parametrize("edges", [[], ["ab", "ac", "bd", "cd", "ad"], ["ab", "bc", "ca"]])
def test_nodes_never_overlap(edges):
    places, paths = arrange(dict.fromkeys("abcd", 50.0), [tuple(edge) for edge in edges])
    assert [(path[0], path[-1]) for path in paths] == [(places[a], places[b]) for a, b in edges]
    for node, (x, row) in places.items():
        assert all(abs(x - y) >= 50 for n, (y, r) in places.items() if r == row and n != node)

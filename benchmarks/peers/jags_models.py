"""Each model in the BUGS language, with the reference's starting values where it gives them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.mixing.data import CAR_DEPENDENCE


class Bugs(NamedTuple):
    text: str
    starts: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {}
    glm: bool = True
    """Whether the block samplers of the glm module give more effective draws a second."""
    derived: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {}
    """Further data that this form of the model reads."""


_VAGUE = "dgamma(0.001, 0.001)"
_HALF_NORMAL = "dnorm(0, 0.25) T(0,)"
_LINEAR = """
    for (j in 1:length(X[1,])) { beta[j] ~ dnorm(0, 0.01) }
    for (i in 1:length(y)) { linear[i] <- inprod(X[i,], beta) }"""
_SEEDS = """
    for (j in 1:4) { alpha[j] ~ dnorm(0, 1e-6) }
    for (i in 1:length(r)) {
        b[i] ~ dnorm(0, tau)
        r[i] ~ dbin(ilogit(inprod(X[i,], alpha) + b[i]), n[i])
    }"""

MODELS = {
    "pumps": Bugs("""
        alpha ~ dexp(1); beta ~ dgamma(0.1, 1)
        for (i in 1:length(x)) { theta[i] ~ dgamma(alpha, beta); x[i] ~ dpois(theta[i] * t[i]) }
    """),
    "rats": Bugs(
        f"""
        alpha_c ~ dnorm(0, 1e-6); beta_c ~ dnorm(0, 1e-6)
        tau_c ~ {_VAGUE}; tau_alpha ~ {_VAGUE}; tau_beta ~ {_VAGUE}
        for (i in 1:30) {{
            a[i] ~ dnorm(alpha_c, tau_alpha); b[i] ~ dnorm(beta_c, tau_beta)
            for (j in 1:5) {{ Y[i, j] ~ dnorm(a[i] + b[i] * (x[j] - 22), tau_c) }}
        }}""",
        lambda _: {"a": np.full(30, 250), "b": np.full(30, 6), "alpha_c": 150, "beta_c": 10},
    ),
    "seeds": Bugs(f"tau ~ {_VAGUE} {_SEEDS}"),
    "seeds_uniform": Bugs(f"sigma ~ dunif(0, 10); tau <- sigma^-2 {_SEEDS}"),
    "dyes": Bugs(
        f"""
        theta ~ dnorm(0, 1e-10); within ~ {_VAGUE}; between ~ {_VAGUE}
        for (i in 1:6) {{
            effect[i] ~ dnorm(0, between)
            for (j in 1:5) {{ y[i, j] ~ dnorm(theta + effect[i], within) }}
        }}""",
        lambda data: {"theta": 1500, "effect": data["y"].mean(1) - 1500},
    ),
    "eyes": Bugs(
        f"""
        P[2] ~ dbeta(1, 1); P[1] <- 1 - P[2]
        first ~ dnorm(0, 1e-6); theta ~ dunif(0, 1000); tau ~ {_VAGUE}
        for (i in 1:length(y)) {{
            label[i] ~ dbern(P[2]); y[i] ~ dnorm(first + theta * label[i], tau)
        }}""",
        lambda data: {
            "first": 535,
            "theta": 5,
            "tau": 0.1,
            "label": np.where(np.isnan(data["label"]), data["y"] >= 543, np.nan),
        },
    ),
    "surgical": Bugs(f"""
        mu ~ dnorm(0, 1e-6); tau ~ {_VAGUE}
        for (i in 1:length(r)) {{ b[i] ~ dnorm(mu, tau); r[i] ~ dbin(ilogit(b[i]), n[i]) }}
    """),
    # A slice of a continuous change point costs far less than a list of all 111.
    "coal": Bugs("""
        k ~ dunif(1, 112)
        for (j in 1:2) { b[j] ~ dgamma(1, 1); rate[j] ~ dgamma(0.5, b[j]) }
        for (i in 1:length(y)) { y[i] ~ dpois(rate[2 - step(k - i)]) }
    """),
    "eight_schools": Bugs("""
        mu ~ dnorm(0, 1 / 25); tau ~ dt(0, 1 / 25, 1) T(0,)
        for (j in 1:8) { eta[j] ~ dnorm(0, 1); y[j] ~ dnorm(mu + tau * eta[j], sigma[j]^-2) }
    """),
    "kidiq": Bugs("""
        beta[1] ~ dnorm(0, 1e-10); beta[2] ~ dnorm(0, 1e-10); sigma ~ dt(0, 2.5^-2, 1) T(0,)
        for (i in 1:length(mom_iq)) {
            kid_score[i] ~ dnorm(beta[1] + beta[2] * mom_iq[i], sigma^-2)
        }
    """),
    # The components are so far apart that they keep their starting order.
    "gauss_mix": Bugs(
        f"""
        theta ~ dbeta(5, 5)
        for (k in 1:2) {{ mu[k] ~ dnorm(0, 0.25); sigma[k] ~ {_HALF_NORMAL}; p[k] <- sigma[k]^-2 }}
        for (i in 1:length(y)) {{
            low[i] ~ dbern(theta); y[i] ~ dnorm(mu[2 - low[i]], p[2 - low[i]])
        }}""",
        lambda data: {"mu": np.array([-1, 1]), "low": data["y"] < 0},
        glm=False,
    ),
    "glmm": Bugs(f"""
        sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (g in 1:groups) {{ effect[g] ~ dnorm(0, sigma^-2) }}
        for (i in 1:length(y)) {{ y[i] ~ dbern(ilogit(linear[i] + effect[group[i] + 1])) }}
    """),
    "negative_binomial": Bugs(f"""
        shape ~ dgamma(2, 0.1) {_LINEAR}
        for (i in 1:length(y)) {{ y[i] ~ dnegbin(ilogit(log(shape) - linear[i]), shape) }}
    """),
    "crossed": Bugs(f"""
        subject_sd ~ {_HALF_NORMAL}; item_sd ~ {_HALF_NORMAL}; sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (j in 1:subjects) {{ a[j] ~ dnorm(0, subject_sd^-2) }}
        for (j in 1:items) {{ b[j] ~ dnorm(0, item_sd^-2) }}
        for (i in 1:length(y)) {{
            y[i] ~ dnorm(linear[i] + a[subject[i] + 1] + b[item[i] + 1], sigma^-2)
        }}
    """),
    "local_level": Bugs(f"""
        step_sd ~ {_HALF_NORMAL}; sigma ~ {_HALF_NORMAL}; level[1] ~ dnorm(0, 0.01)
        for (i in 2:length(y)) {{ level[i] ~ dnorm(level[i - 1], step_sd^-2) }}
        for (i in 1:length(y)) {{ y[i] ~ dnorm(level[i], sigma^-2) }}
    """),
    # JAGS has no CAR. A zero observed on each edge keeps the field sparse for the glm module, and
    # a Poisson zero takes back the power of tau that those edges add.
    "car_poisson": Bugs(
        f"""
        tau ~ dgamma(1, 0.1) {_LINEAR}
        for (i in 1:length(y)) {{
            field[i] ~ dnorm(0, tau * {1 - CAR_DEPENDENCE} * degree[i])
            y[i] ~ dpois(exp(log(expected[i]) + linear[i] + field[i]))
        }}
        for (e in 1:length(u)) {{
            zeros[e] ~ dnorm(field[u[e] + 1] - field[v[e] + 1], tau * {CAR_DEPENDENCE})
        }}
        zero ~ dpois(1e4 + length(u) / 2 * log(tau))
    """,
        derived=lambda data: {"zeros": np.zeros(len(data["u"])), "zero": 0},
    ),
    "robust": Bugs(f"""
        nu ~ dgamma(2, 0.1); sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (i in 1:length(y)) {{ y[i] ~ dt(linear[i], sigma^-2, nu) }}
    """),
    "occupancy": Bugs(
        """
        for (j in 1:3) { beta[j] ~ dnorm(0, 0.25) }
        for (j in 1:2) { alpha[j] ~ dnorm(0, 0.25) }
        for (i in 1:length(y[,1])) {
            present[i] ~ dbern(ilogit(inprod(X[i,], beta)))
            for (j in 1:length(y[1,])) {
                y[i, j] ~ dbern(present[i] * ilogit(alpha[1] + alpha[2] * effort[i, j]))
            }
        }""",
        lambda data: {"present": data["y"].max(1)},
    ),
    # Latent responses keep the coefficients conjugate, so that the glm module draws them together.
    "tobit": Bugs(
        f"""
        sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (i in 1:censored) {{
            latent[i] ~ dnorm(linear[i], sigma^-2); y[i] ~ dinterval(latent[i], 0)
        }}
        for (i in (censored + 1):length(y)) {{ y[i] ~ dnorm(linear[i], sigma^-2) }}""",
        lambda data: {"latent": np.full(data["censored"], -1), "sigma": 1},
    ),
    "one_factor": Bugs(
        f"""
        for (i in 1:length(y[,1])) {{ score[i] ~ dnorm(0, 1) }}
        for (j in 1:6) {{
            intercept[j] ~ dnorm(0, 0.01); loading[j] ~ {_HALF_NORMAL}; sigma[j] ~ {_HALF_NORMAL}
            for (i in 1:length(y[,1])) {{
                y[i, j] ~ dnorm(intercept[j] + loading[j] * score[i], sigma[j]^-2)
            }}
        }}""",
        lambda data: {"intercept": data["y"].mean(0)},
    ),
    "spline": Bugs(f"""
        bend_sd ~ {_HALF_NORMAL}; sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (k in 1:length(Z[1,])) {{ bend[k] ~ dnorm(0, bend_sd^-2) }}
        for (i in 1:length(y)) {{ y[i] ~ dnorm(linear[i] + inprod(Z[i,], bend), sigma^-2) }}
    """),
    # No block sampler applies, so the coefficients move along the axes that the data decorrelate.
    "beta_regression": Bugs(
        """
        phi ~ dgamma(2, 0.1)
        for (j in 1:length(X[1,])) { turned[j] ~ dnorm(0, 0.01) }
        beta <- axes %*% turned; linear <- X %*% beta
        for (i in 1:length(y)) {
            mu[i] <- ilogit(linear[i]); y[i] ~ dbeta(phi * mu[i], phi * (1 - mu[i]))
        }""",
        derived=lambda data: {"axes": np.linalg.svd(data["X"], full_matrices=False).Vh.T},
    ),
    "zero_inflated": Bugs(
        f"""
        for (j in 1:2) {{ gamma[j] ~ dnorm(0, 0.25) }} {_LINEAR}
        for (i in 1:length(y)) {{
            at_risk[i] ~ dbern(ilogit(inprod(W[i,], gamma)))
            y[i] ~ dpois(at_risk[i] * exp(linear[i]))
        }}""",
        lambda data: {"at_risk": np.ones(len(data["y"]))},
    ),
    # An event is a Poisson count of the cumulative hazard. A zero supplies the shape's own factor.
    "frailty": Bugs(
        f"""
        shape ~ dgamma(2, 1); sigma ~ {_HALF_NORMAL} {_LINEAR}
        for (j in 1:centres) {{ effect[j] ~ dnorm(0, sigma^-2) }}
        for (i in 1:length(y)) {{
            event[i] ~ dpois(exp(shape * (log(y[i]) - linear[i] - effect[centre[i] + 1])))
        }}
        zero ~ dpois(1e4 - sum(event) * log(shape))
    """,
        lambda _: {"shape": 1},
        derived=lambda _: {"zero": 0},
    ),
    "measurement_error": Bugs(
        f"""
        mu ~ dnorm(0, 0.01); spread ~ {_HALF_NORMAL}; error ~ {_HALF_NORMAL}; sigma ~ {_HALF_NORMAL}
        for (j in 1:2) {{ beta[j] ~ dnorm(0, 0.01) }}
        for (i in 1:length(y)) {{
            exposure[i] ~ dnorm(mu, spread^-2)
            for (j in 1:2) {{ readings[i, j] ~ dnorm(exposure[i], error^-2) }}
            y[i] ~ dnorm(beta[1] + beta[2] * exposure[i], sigma^-2)
        }}""",
        lambda data: {"exposure": data["readings"].mean(1)},
    ),
    "football": Bugs(f"""
        attack_sd ~ {_HALF_NORMAL}; defence_sd ~ {_HALF_NORMAL} {_LINEAR}
        for (j in 1:teams) {{
            attack[j] ~ dnorm(0, attack_sd^-2); defence[j] ~ dnorm(0, defence_sd^-2)
        }}
        for (i in 1:length(y)) {{
            y[i] ~ dpois(exp(linear[i] + attack[scorer[i] + 1] - defence[conceder[i] + 1]))
        }}
    """),
}

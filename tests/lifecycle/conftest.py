import numpy as np
import pytest


@pytest.fixture
def mixed_parameters():
    """Seeded models in which each feature is present about half of the time."""

    def draw(seed):
        rng = np.random.default_rng(seed)

        def maybe(value, otherwise=0):
            return value if rng.random() < 0.6 else otherwise

        n_ages, a_min, span = rng.choice([1, 2, 4, 7]), rng.choice([0.1, 0, -0.5, -6]), rng.uniform(7, 20)
        return {
            "sigma": [1, 5, 2, 0.5, 2.5, 3, 0, 1.5][seed % 8],
            "beta": rng.choice([0, 0.8, 0.9, 0.97, 1, 1.1]),
            "r": rng.choice([-0.2, 0, 0.03, 0.3]),
            "w": rng.uniform(0.3, 5),
            "n_ages": n_ages,
            "n_assets": rng.choice([2, 3, 31, 33, 64, 65, 129]),
            "n_income": rng.choice([1, 2, 3, 9]),
            "a_min": a_min,
            "a_max": a_min + span,
            "rho": rng.uniform(-0.5, 0.99),
            "sigma_persistent": maybe(rng.uniform(0.02, 0.3)),
            "discretization": rng.choice(["tauchen", "rouwenhorst"]),
            "initial_assets": a_min + span * rng.choice([0, rng.random(), rng.random()]),
            "age_profile": maybe(rng.uniform(0.2, 2, n_ages), np.ones(n_ages)),
            "survival": maybe(rng.choice([0, 0.5, 0.9, 0.99, 1, 1], n_ages), np.ones(n_ages)),
            "retirement_age": rng.integers(1, n_ages + 1),
            "pension": maybe(rng.uniform(0, 1)),
            "replacement_rate": maybe(rng.uniform(0, 0.8)),
            "tax": maybe(rng.uniform(-0.1, 0.5)),
            "bequest_weight": maybe(rng.uniform(0, 5)),
            "bequest_shift": maybe(rng.uniform(-0.5, 3)),
            "borrowing_limit": a_min + maybe(rng.uniform(0, 2)),
            "cash_floor": maybe(rng.uniform(0, 3), None),
            "grid_curvature": maybe(rng.uniform(0.5, 3), 1),
            "sigma_transitory": maybe(rng.uniform(0.05, 0.4)),
            "n_transitory": rng.choice([1, 2, 3]),
            "normalize_income": maybe(True, False),
        }

    return draw

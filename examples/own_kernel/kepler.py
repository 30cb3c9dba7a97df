"""Where a planet is: Kepler's equation, M = E - e sin E, solved for E."""

import numpy as np
from pydantic import BaseModel, Field


class Parameters(BaseModel):
    eccentricity: float = Field(0.1, ge=0, lt=1, description="e: 0 is a circle")
    mean_anomaly: float = Field(
        1.0, ge=0, le=np.pi, description="M: time since the nearest point, as an angle"
    )


OUTPUTS = {"anomaly": "E, the eccentric anomaly", "radius": "Distance from the sun, in semi-major axes"}
VERDICT = "proved"
SECONDS = 2e-6


def solve(p, xp):
    """Newton's method from pi, which converges for every e below 1. Each of `p` has a value a point."""
    e, anomaly = p.eccentricity, xp.full(len(p.eccentricity), np.pi)
    for _ in range(60):
        anomaly -= (anomaly - e * xp.sin(anomaly) - p.mean_anomaly) / (1 - e * xp.cos(anomaly))
    return {"anomaly": anomaly, "radius": 1 - e * xp.cos(anomaly)}


def check(p, out):
    """E - e sin E rises, so a change of sign within 1e-9 proves the root."""
    low, high = (
        E - p.eccentricity * np.sin(E) - p.mean_anomaly for E in (out.anomaly - 1e-9, out.anomaly + 1e-9)
    )
    return (low < 0) & (high > 0) & np.isclose(out.radius, 1 - p.eccentricity * np.cos(out.anomaly))

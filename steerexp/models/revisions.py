"""Key suffixes for computations whose results on one model family differ from earlier releases'.

`Model.digest` covers everything that a model computes. A suffix invalidates only the stored results
that a change affects.
"""

from collections.abc import Iterable

from steerexp.models.base import Model
from steerexp.steering.plans import Contrast, Plan
from steerexp.steering.sites import MlpOutput, Site


def get_site_revisions(model: Model, sites: Iterable[Site]) -> list[str]:
    is_affected = model.is_gemma and any(isinstance(site, MlpOutput) for site in sites)
    return ["MLP output after its norm"] * is_affected


def get_plan_revisions(model: Model, plan: Plan) -> list[str]:
    read_sites = [s.direction.site for s in plan.steering if isinstance(s.direction, Contrast)]
    revisions = get_site_revisions(model, [s.site for s in plan.steering] + read_sites)
    if model.is_gemma and plan.combiner and plan.combiner.layers(model.depth):
        revisions.append("normalised early exits")
    return revisions

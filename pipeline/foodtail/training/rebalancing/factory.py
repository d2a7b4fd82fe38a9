"""Selection of the phase II method for the head that phase I trained."""

from foodtail.config.training_params import Phase1Params, Phase2Params
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.heads import NameAnchoredHead
from foodtail.training.rebalancing.phase2 import RebalancingMethod


def create_phase2_method(
    teacher: Classifier,
    train: SplitDataset,
    phase1: Phase1Params,
    phase2: Phase2Params,
    seed: int,
) -> RebalancingMethod:
    if not isinstance(teacher.head, NameAnchoredHead):
        return RebalancingMethod(teacher, train, phase1, phase2, seed)
    from foodtail.training.probe.phase2 import ProbeRebalancingMethod

    return ProbeRebalancingMethod(teacher, train, phase1, phase2, seed)

"""Built-in learners. Each docstring gives the rule, its source and its bound."""

from jaxll.learners._adaptive.model_selection import LinearPredictor, ModelSelection
from jaxll.learners._adaptive.pac_bayes import MultiScaleProd, TwoLevelHedge
from jaxll.learners._adaptive.supervised import (
    ChainedCover,
    FiniteClass,
    FixedVersusBest,
    LipschitzCover,
)
from jaxll.learners._bandit.adversarial import Exp3, ImportanceWeighted, TsallisINF
from jaxll.learners._bandit.stochastic import KLUCB, UCB, ThompsonSampling
from jaxll.learners._changing import Ader, StronglyAdaptive
from jaxll.learners._dictionary.descent import (
    FixedDictionary,
    GradientDictionary,
    SampledDictionary,
)
from jaxll.learners._dictionary.online_within_online import OnlineBias, OnlineFeatureMap
from jaxll.learners._experts.ada_hedge import AdaHedge, FlipFlop, FollowTheLeader
from jaxll.learners._experts.hedge import DecreasingHedge, FixedShare, Hedge, OptimisticHedge
from jaxll.learners._experts.normal_hedge import AdaNormalHedge, NormalHedge
from jaxll.learners._experts.opera import BOA, MLPoly, OperaMLProd
from jaxll.learners._experts.panel import ABProd, Guarded
from jaxll.learners._experts.prod import AdaptMLProd, MLProd, Prod
from jaxll.learners._experts.squint import ConjugateSquint, GridSquint, Squint
from jaxll.learners._experts.squint_weight import squint_weight
from jaxll.learners._forecasting.delayed import Delayed
from jaxll.learners._forecasting.ridge import Ridge
from jaxll.learners._forecasting.tuned import Tuned, tuned_fixed_share
from jaxll.learners._lifelong.adaptive import adaptive_lifelong
from jaxll.learners._lifelong.algorithm5 import algorithm5
from jaxll.learners._lifelong.branching import BranchingHedge, branching_lifelong
from jaxll.learners._lifelong.lifelong import Lifelong
from jaxll.learners._lifelong.presets import every_round, ewa_ll, explore_then_commit
from jaxll.learners._lifelong.slots import BanditLifelong, SkippingLifelong, bandit_meta
from jaxll.learners._linear.ball import (
    AdaptiveGradientDescent,
    FullMatrixAdaGrad,
    OptimisticGradientDescent,
)
from jaxll.learners._linear.betting import KT, NormalPotential, PNormBetting
from jaxll.learners._linear.optimizer import Optax
from jaxll.learners._transfer.across_tasks import Alone, LearnedPrior, Pooled
from jaxll.learners._transfer.advisers import Arbiter, Recall, Recent, transfer_lifelong

__all__ = [
    "BOA",
    "KLUCB",
    "KT",
    "UCB",
    "ABProd",
    "AdaHedge",
    "AdaNormalHedge",
    "AdaptMLProd",
    "AdaptiveGradientDescent",
    "Ader",
    "Alone",
    "Arbiter",
    "BanditLifelong",
    "BranchingHedge",
    "ChainedCover",
    "ConjugateSquint",
    "DecreasingHedge",
    "Delayed",
    "Exp3",
    "FiniteClass",
    "FixedDictionary",
    "FixedShare",
    "FixedVersusBest",
    "FlipFlop",
    "FollowTheLeader",
    "FullMatrixAdaGrad",
    "GradientDictionary",
    "GridSquint",
    "Guarded",
    "Hedge",
    "ImportanceWeighted",
    "LearnedPrior",
    "Lifelong",
    "LinearPredictor",
    "LipschitzCover",
    "MLPoly",
    "MLProd",
    "ModelSelection",
    "MultiScaleProd",
    "NormalHedge",
    "NormalPotential",
    "OnlineBias",
    "OnlineFeatureMap",
    "OperaMLProd",
    "Optax",
    "OptimisticGradientDescent",
    "OptimisticHedge",
    "PNormBetting",
    "Pooled",
    "Prod",
    "Recall",
    "Recent",
    "Ridge",
    "SampledDictionary",
    "SkippingLifelong",
    "Squint",
    "StronglyAdaptive",
    "ThompsonSampling",
    "TsallisINF",
    "Tuned",
    "TwoLevelHedge",
    "adaptive_lifelong",
    "algorithm5",
    "bandit_meta",
    "branching_lifelong",
    "every_round",
    "ewa_ll",
    "explore_then_commit",
    "squint_weight",
    "transfer_lifelong",
    "tuned_fixed_share",
]

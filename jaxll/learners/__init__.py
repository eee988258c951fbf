"""Built-in learners. Each docstring gives the rule, its source and its bound."""

from jaxll.learners._adaptive.chained_cover import ChainedCover
from jaxll.learners._adaptive.finite_class import FiniteClass, FixedVersusBest
from jaxll.learners._adaptive.linear_predictor import LinearPredictor
from jaxll.learners._adaptive.lipschitz_cover import LipschitzCover
from jaxll.learners._adaptive.model_selection import ModelSelection
from jaxll.learners._adaptive.multi_scale_prod import MultiScaleProd
from jaxll.learners._adaptive.optimistic_hedge import OptimisticHedge
from jaxll.learners._adaptive.two_level_hedge import TwoLevelHedge
from jaxll.learners._bandit.exp3 import Exp3
from jaxll.learners._bandit.importance_weighted import ImportanceWeighted
from jaxll.learners._bandit.kl_ucb import KLUCB
from jaxll.learners._bandit.thompson import ThompsonSampling
from jaxll.learners._bandit.tsallis_inf import TsallisINF
from jaxll.learners._bandit.ucb import UCB
from jaxll.learners._changing.ader import Ader
from jaxll.learners._changing.strongly_adaptive import StronglyAdaptive
from jaxll.learners._dictionary.fixed import FixedDictionary
from jaxll.learners._dictionary.gradient import GradientDictionary
from jaxll.learners._dictionary.online_within_online import OnlineBias, OnlineFeatureMap
from jaxll.learners._dictionary.sampled import SampledDictionary
from jaxll.learners._experts.ab_prod import ABProd
from jaxll.learners._experts.ada_hedge import AdaHedge
from jaxll.learners._experts.adapt_ml_prod import AdaptMLProd, OperaMLProd
from jaxll.learners._experts.boa import BOA
from jaxll.learners._experts.fixed_share import FixedShare
from jaxll.learners._experts.flip_flop import FlipFlop
from jaxll.learners._experts.follow_the_leader import FollowTheLeader
from jaxll.learners._experts.hedge import DecreasingHedge, Hedge
from jaxll.learners._experts.ml_poly import MLPoly
from jaxll.learners._experts.normal_hedge import AdaNormalHedge, NormalHedge
from jaxll.learners._experts.prod import MLProd, Prod
from jaxll.learners._experts.squint import Squint
from jaxll.learners._experts.squint_priors import ConjugateSquint, GridSquint
from jaxll.learners._experts.squint_weight import squint_weight
from jaxll.learners._forecasting.delayed import Delayed
from jaxll.learners._forecasting.ridge import Ridge
from jaxll.learners._forecasting.tuned import Tuned, tuned_fixed_share
from jaxll.learners._lifelong.adaptive import adaptive_lifelong
from jaxll.learners._lifelong.algorithm5 import algorithm5
from jaxll.learners._lifelong.bandit import BanditLifelong, bandit_meta
from jaxll.learners._lifelong.branching import BranchingHedge, branching_lifelong
from jaxll.learners._lifelong.lifelong import Lifelong
from jaxll.learners._lifelong.presets import every_round, ewa_ll, explore_then_commit
from jaxll.learners._lifelong.skipping import SkippingLifelong
from jaxll.learners._linear.ada_grad import FullMatrixAdaGrad
from jaxll.learners._linear.betting import KT, NormalPotential, PNormBetting
from jaxll.learners._linear.gradient_descent import (
    AdaptiveGradientDescent,
    OptimisticGradientDescent,
)
from jaxll.learners._linear.optimizer import Optax
from jaxll.learners._transfer.arbiter import Arbiter
from jaxll.learners._transfer.baselines import Alone, Pooled
from jaxll.learners._transfer.guarded import Guarded
from jaxll.learners._transfer.preset import transfer_lifelong
from jaxll.learners._transfer.prior import LearnedPrior
from jaxll.learners._transfer.recall import Recall
from jaxll.learners._transfer.recent import Recent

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

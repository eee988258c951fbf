"""The figures of `jaxll reproduce`. Listing them imports nothing heavy."""

# Each name is a function in one of this package's modules, with underscores for hyphens. The
# slowest come first, so that no core is left working alone at the end.
TITLES = {
    "league": "Lifelong learners against Algorithm 5, paired by seed",
    "digits": "Handwritten digits: regret, running gaps and meta weights",
    "lock-on": "Algorithm 5 can settle on the wrong representation",
    "meta-vs-rounds": "Meta regret is proportional to n (Theorem 2, corrected)",
    "within-vs-rounds": "Within-task regret levels off under the Bernstein condition",
    "adversarial-meta": "Adversarial meta regret grows as the root of K (Theorem 3)",
    "inside-tasks": "Inside a task: updating the meta level every round, or only at its end",
    "meta-vs-tasks": "Meta regret levels off in K",
    "masked-drift": "Perturbations can make regret linear (Theorem 1, corrected)",
    "regret-vs-epsilon": "Perturbations cost most before the gap appears",
    "regret-vs-tau": "Regret grows as the root of the wait for the gap",
    "plateau-vs-gap": "The plateau falls as 1/gap",
    "plateau-vs-experts": "The plateau is linear in ln M",
    "pac-bayes": "PAC-Bayes and quantile bounds",
    "second-order": "The second-order PAC-Bayes bound",
    "small-loss": "The small-loss bound",
    "predictable": "Predictable sequences",
    "fixed-versus-best": "Constant regret to one trusted expert",
    "minimax-value": "The minimax value and a relaxation of it",
    "model-selection": "Model selection over nested classes",
    "unconstrained": "Unconstrained learning in Hilbert space",
    "p-norm": "Unconstrained learning in a p-norm",
    "spectral-norm": "The spectral-norm bound",
}

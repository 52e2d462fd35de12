"""Parameters as Optuna sees them."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nightbridge.search_space.parameter import Parameter


def distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.span is None:
        return CategoricalDistribution(parameter.choices)
    low, high = parameter.span
    if isinstance(parameter.default, int):
        return IntDistribution(int(low), int(high), log=parameter.log)
    return FloatDistribution(low, high, log=parameter.log)

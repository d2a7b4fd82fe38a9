"""Empirical risk minimization: cross-entropy on uniformly sampled images."""

from foodtail.config.method_spec import MethodSpec
from foodtail.training.method import Method


class Erm(Method):
    spec = MethodSpec()

"""A graph of clusters computes what the plain function does."""

import numpy as np
import tensorflow as tf

from hytq.learner.clusters import LARGE, as_cluster, as_graph
from hytq.learner.fitting.function_class import Examples
from hytq.learner.state import Fit, Networks


def test_networks_pass_through_clusters_whole_and_any_number_of_examples_needs_one_trace():
    weights = {"small": np.arange(6, dtype=np.float32).reshape(2, 3), "large": np.arange(LARGE, dtype=np.float32)}
    critic = Fit(weights, {"small": -weights["small"]}, {}, shift=np.array(5, np.float32))
    traces = []

    def scaled(fit, factor):
        return fit._replace(weights={name: factor * weight for name, weight in fit.weights.items()})

    def driver(networks, examples):
        traces.append(examples)
        return networks._replace(actor=as_cluster(scaled)(networks.critics[0], tf.reduce_sum(examples.rewards)))

    graph = as_graph(driver)
    for count in (2, 3):
        networks = graph(Networks((critic,)), Examples(*np.ones((7, count), np.float32)))
        np.testing.assert_equal(networks.critics[0].to_arrays(), critic.to_arrays())
        np.testing.assert_equal(networks.actor.to_arrays(), scaled(critic, count).to_arrays())
    assert len(traces) == 1

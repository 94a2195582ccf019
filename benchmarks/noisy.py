"""Weighted links, some wrong, as soft links at the default penalty: agreement with the true classes."""

import json

import numpy as np
from sklearn.metrics import adjusted_rand_score

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from benchmarks.pairs import read_data


def run(settings: Settings) -> None:
    report = Report("pairs-noisy", settings)
    for instance in settings.suite("pairs-noisy")[:: 7 if settings.quick else 1]:
        points, classes = read_data(instance["data"])
        source = f"clusters {instance['k']}\npairs {json.dumps(str(instance['pairs']))}"
        result, seconds = timed(kc.compile(source, data=points).solve)
        report.add(
            instance=instance["instance"],
            ari=float(adjusted_rand_score(classes, result.labels)),
            # Published as the mean of a group of instances, one for each data set.
            group_ari_pccc_weighted=float(instance["group_ari_pccc_weighted"]),
            group_ari_kmeans=float(instance["group_ari_kmeans"]),
            seconds=seconds,
        )
    scores = ("ari", "group_ari_pccc_weighted", "group_ari_kmeans")
    means = {f"mean_{key}": float(np.mean([row[key] for row in report.rows])) for key in scores}
    report.finish(instances=len(report.rows), **means)

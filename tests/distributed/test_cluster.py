"""On worker processes that these tests start, on the loopback interface."""

import importlib.util
import os
import signal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import knowclust as kc
from knowclust.distributed import folders
from knowclust.distributed.cluster import local_cluster


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    """The example's city, as a CSV file and as a folder of Parquet files."""
    spec = importlib.util.spec_from_file_location(
        "city", Path(__file__).parents[2] / "examples/pandemic/make_city.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.make_city(folder := tmp_path_factory.mktemp("city"), rows=60_000, clusters=8, seed=0)
    (folder / "parts").mkdir()
    table = pd.read_csv(folder / "households.csv")
    for at in range(3):
        table[20_000 * at : 20_000 * (at + 1)].to_parquet(folder / "parts" / f"part-{5 * at}.parquet")
    return folder


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as started:
        yield started


def read_labels(folder, read=pd.read_parquet):
    return pd.concat(map(read, sorted(folder.iterdir())))


def test_a_city_on_two_workers_one_of_which_is_killed(city, cluster):
    alone = kc.load(city / "districts.kc")
    with Client(cluster) as client:
        problem = kc.load(city / "districts.kc", dd.read_parquet(city / "parts"))
        result = problem.solve(effort=0.2)
        labels, killed = np.asarray(result.labels), []
        assert alone.verify(labels).status == result.status == "feasible"
        assert result.sse <= 1.02 * alone.solve(effort=0.2).sse

        def kill_the_busier_worker(stage, done):
            if stage == "refining, round 2" and not killed:
                held = client.has_what()
                address = max(held, key=lambda worker: len(held[worker]))
                killed.append(client.run(os.getpid, workers=[address])[address])
                os.kill(killed[0], signal.SIGKILL)

        again = problem.solve(effort=0.2, progress=kill_the_busier_worker)
        assert killed
        assert np.array_equal(np.asarray(again.labels), labels)


def test_the_command_on_a_scheduler(city, cluster, command, folder):
    arguments = ["run", city / "districts.kc", "--scheduler", cluster.scheduler_address, "--effort", 0.05]
    done = command(*arguments, "--data", city / "parts", "--out", "labels", "--summary", "each.csv", "--json")
    assert (done.exit_code, done.json["status"], done.json["clusters"]) == (0, "feasible", 8)
    labels = read_labels(folder / "labels")
    assert list(labels.household) == [f"h{i}" for i in range(60_000)]
    assert kc.load(city / "districts.kc").verify(labels.cluster).sse == pytest.approx(done.json["sse"])
    assert list(pd.read_csv("each.csv")["size"]) == np.bincount(labels.cluster).tolist()

    done = command(*arguments, "--out", "labels")  # From the CSV file, in place of the earlier labels.
    assert "8 clusters of 60,000 rows" in done.stdout
    assert len(read_labels(folder / "labels", pd.read_csv)) == 60_000
    assert sorted(path.name for path in folder.iterdir()) == ["each.csv", "labels"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheduler", "unused"], "not both"),
        (["--report", "r.html"], "--report needs all the rows in one process"),
        (["--data", "nowhere"], "no such file or folder"),
        (["--data", "notes"], "either Parquet or CSV"),
        (["--out", "notes"], "is not a folder of labels"),
    ],
)
def test_mistakes_start_no_workers(city, command, folder, options, message):
    (folder / "notes").mkdir()
    (folder / "notes" / "mine.txt").write_text("kept")
    done = command("run", city / "districts.kc", "--workers", 1, *options)
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_lost_scheduler_leaves_no_output(city, cluster, command, folder, monkeypatch):
    """The last to use the cluster. Its scheduler goes once the first file of labels has been written."""
    result = folders.Runner.result

    def lose_the_scheduler(runner, work, *more):
        if not (drafts := list(folder.glob(".labels*"))):
            return result(runner, work, *more)
        result(runner, work)
        assert list(drafts[0].iterdir())
        for process in [*cluster.workers.values(), cluster.scheduler]:
            cluster.sync(process.close)
        cluster.shutdown_scheduler = False  # Or closing the cluster would wait for it to answer.
        return result(runner, work)

    monkeypatch.setattr(folders.Runner, "result", lose_the_scheduler)
    address = cluster.scheduler_address
    done = command("run", city / "districts.kc", "--scheduler", address, "--effort", 0.05, "--out", "labels")
    assert done.exit_code == 2
    assert "the connection to the Dask scheduler was lost" in done.stderr
    assert not list(folder.iterdir())

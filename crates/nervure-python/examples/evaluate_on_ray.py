"""Evaluates a policy over many Gymnasium episodes, on Ray actors.

It needs `pip install ray gymnasium`.

An episode's number seeds its environment and is the id of the policy's random stream. Its return
therefore doesn't depend on which worker plays it, or on how often it is begun again.

Ray listens on the machine's address and contacts cloud metadata services when it starts. So unless
`--address` names a cluster, this script starts Ray in a network namespace that has only loopback.
That needs Linux, `unshare` and `ip`.
"""

import argparse
import os
import shutil
import signal
import site
import statistics
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import ray
from ray.util import ActorPool

import nervure

# The script that is started within the namespace finds the outer one's name in this variable.
OUTER_NAMESPACE = "NERVURE_OUTER_NAMESPACE"


@dataclass(frozen=True)
class Task:
    """What each worker gets. Ray pickles it, and so the model travels with it."""

    model: nervure.Model
    environment: str
    action: str
    state: dict[str, str]
    seed: int


class Episode(NamedTuple):
    total_reward: float
    is_from_restarted_worker: bool


def play(task: Task, number: int, crash_at_step: int | None = None) -> float:
    session = task.model.session(state=task.state, seed=task.seed)
    session.streams = [nervure.Stream(number)]
    with gymnasium.make(task.environment) as environment:
        observation, _ = environment.reset(seed=(task.seed << 32) + number)
        total, is_over = 0.0, False
        while not is_over:
            if session.step == crash_at_step:
                os.kill(os.getpid(), signal.SIGKILL)
            action = session.run(observation[np.newaxis])[task.action]
            action = action.reshape(environment.action_space.shape)[()]
            observation, reward, is_terminated, is_truncated, _ = environment.step(action)
            total, is_over = total + float(reward), is_terminated or is_truncated
    return total


class Worker:
    def __init__(self, task: Task, fatal_episode: int | None) -> None:
        # Ray warns of a deprecated call that it makes itself.
        with warnings.catch_warnings(action="ignore"):
            self.is_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self.task, self.fatal_episode = task, fatal_episode

    def play(self, number: int) -> Episode:
        is_fatal = number == self.fatal_episode and not self.is_restarted
        return Episode(play(self.task, number, 1 if is_fatal else None), self.is_restarted)


def evaluate(task: Task, episodes: int, workers: int, kill: bool = False) -> list[float]:
    """With `kill`, one worker dies in the middle of an episode."""
    # Ray restarts a worker that dies, and gives it its unfinished episode again.
    actor = ray.remote(max_restarts=3, max_task_retries=3)(Worker)
    pool = ActorPool([actor.remote(task, episodes // 2 if kill else None) for _ in range(workers)])
    played = list(pool.map(lambda worker, number: worker.play.remote(number), range(episodes)))
    returns = [episode.total_reward for episode in played]
    restarted = sum(episode.is_from_restarted_worker for episode in played)
    print(
        f"workers: {workers}; returns from {min(returns):.1f} to {max(returns):.1f}, "
        f"mean {statistics.fmean(returns):.3f}; a restarted worker played {restarted} episodes"
    )
    if kill and not restarted:
        sys.exit("error: no worker was killed")
    return returns


def unsteady_cartpole() -> nervure.Model:
    """The example policy, changed to draw its action, so that episodes differ."""
    g = nervure.Graph.read(Path(__file__).parents[3] / "assets/cartpole.onnx")
    logits = g.op("Log", g.tensor("probabilities")) / 8
    g.remove_output("action")
    g.output("action", g.op("Multinomial", logits))
    return g.compile()


def run_again_with_only_loopback() -> int:
    if sys.platform != "linux" or not shutil.which("unshare"):
        sys.exit("error: Ray can't be kept off the network here, so give a cluster's --address")
    with tempfile.TemporaryDirectory() as home:
        # With this file, Ray takes the cluster's configuration as known, and doesn't probe for it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            OUTER_NAMESPACE: network_namespace(),
        }
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        return subprocess.run([*unshare, *inside], env=os.environ | variables).returncode


def network_namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", type=Path, help="a policy that takes a batch of observations")
    add("--environment", default="CartPole-v1")
    add("--action", default="action", help="the output to act on")
    add("--feed-back", nargs=2, action="append", default=[], metavar=("OUTPUT", "INPUT"))
    add("--episodes", type=int, default=200)
    add("--workers", type=int, default=2)
    add("--seed", type=int, default=0)
    add("--address", help="a Ray cluster to join, on which nervure and gymnasium are installed")
    add("--check", action="store_true", help="vary the workers, kill one, and compare the returns")
    arguments = parser.parse_args()
    if min(arguments.episodes, arguments.workers) < 1:
        parser.error("there must be at least one episode and one worker")
    if arguments.address in ("", "local"):
        parser.error("leave out --address to start Ray on this machine")

    outer = os.environ.get(OUTER_NAMESPACE)
    if arguments.address is None and (outer is None or outer == network_namespace()):
        sys.exit(run_again_with_only_loopback())
    model = nervure.Model.load(arguments.model) if arguments.model else unsteady_cartpole()
    state = dict(arguments.feed_back)
    task = Task(model, arguments.environment, arguments.action, state, arguments.seed)

    if arguments.address:
        ray.init(address=arguments.address)
    else:
        ray.init(
            address="local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=100 << 20,
        )
    try:
        returns = [evaluate(task, arguments.episodes, arguments.workers)]
        if arguments.check:
            returns.append(evaluate(task, arguments.episodes, 1))
            returns.append(evaluate(task, arguments.episodes, arguments.workers + 1, kill=True))
            expected = [play(task, number) for number in range(arguments.episodes)]
            if any(found != expected for found in returns):
                sys.exit("error: the returns differ")
            print("Each episode had the same return every time, and in this process too.")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()

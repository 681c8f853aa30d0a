"""Log a run to MLflow as it trains. It needs `pip install mlflow`.

    python examples/log_to_mlflow.py
    mlflow ui

Set MLFLOW_TRACKING_URI to log to a server instead of this folder.
"""

import mlflow

import seqrl

ENV = "CartPole-v1"


def log(report: dict[str, float]) -> None:
    step = int(report.pop("step"))
    mlflow.log_metrics(report, step=step)


def main(out: str = "runs/mlflow", steps: int = 2000) -> None:
    data = seqrl.collect(ENV, episodes=200)
    mlflow.set_experiment("seqrl")
    with mlflow.start_run():
        policy = seqrl.train(
            data,
            seqrl.SlimDT(),
            steps=steps,
            env=ENV,
            hold_out=0.1,
            evaluate_every=steps // 4,
            callback=log,
            out=out,
        )
        mlflow.log_params(policy.config.settings)  # with those that the data decided
        mlflow.log_artifacts(out, artifact_path="run")


if __name__ == "__main__":
    main()

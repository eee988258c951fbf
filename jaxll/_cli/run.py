"""`jaxll run` and `jaxll merge`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxll
from jaxll._cli import output, report

if TYPE_CHECKING:
    from jaxll._experiments.experiment import Experiment

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for results and figures.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that already exist.")]
Cache = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Where compiled programs are kept; by default $JAXLL_CACHE or ~/.cache/jaxll.",
    ),
]
AllowImport = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE", help="Let the file name and run what is in this module. May be repeated."
    ),
]
Record = Annotated[
    list[str] | None,
    typer.Option(
        metavar="METRIC",
        help="Also record this metric, as in 'quantile-regret(0.1)'. May be repeated.",
    ),
]
Backend = Annotated[
    str | None, typer.Option(metavar="NAME", help="'tuned' or 'plain', in place of the file's.")
]
Checkpoint = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep finished blocks in this folder, and resume from it."),
]
SameCode = Annotated[
    bool,
    typer.Option("--same-code", help="Vouch that your own code computes what it did when stored."),
]
Shard = Annotated[
    str | None,
    typer.Option(metavar="I/N", help="Run part I of N of the seeds, from 1, for `jaxll merge`."),
]
Distributed = Annotated[
    bool,
    typer.Option("--distributed", help="Join the other processes of a SLURM or Open MPI job."),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Join other processes; process 0 listens here."),
]


def run(
    file: Annotated[Path, typer.Argument(help="An experiment, in TOML.")],
    out: Out,
    seeds: Annotated[int | None, typer.Option(min=1, help="In place of the file's.")] = None,
    overwrite: Overwrite = False,
    checkpoint: Checkpoint = None,
    same_code: SameCode = False,
    shard: Shard = None,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    num_processes: Annotated[int | None, typer.Option(min=1, help="With --coordinator.")] = None,
    process_id: Annotated[int | None, typer.Option(min=0, help="This one's, from 0.")] = None,
    cache: Cache = None,
    allow_import: AllowImport = None,
    record: Record = None,
    backend: Backend = None,
) -> None:
    """Run an experiment file, and write its result, summary and figures."""
    from jaxll._experiments.experiment import read_experiment

    experiment = read_experiment(file, allow_import=allow_import or ())
    cluster: dict[str, Any] = {
        "coordinator": coordinator,
        "num_processes": num_processes,
        "process_id": process_id,
    }
    if not distributed and 0 < [*cluster.values()].count(None) < len(cluster):
        raise ValueError(
            "give --coordinator, --num-processes and --process-id together, "
            "or pass --distributed to take the rest from the cluster"
        )
    distributed = distributed or coordinator is not None
    if distributed and shard is not None:
        raise ValueError("shards run on their own; leave out --shard, or the options for processes")
    names = report.FILES if shard is None else (_shard_file(shard),)
    output.claim(out, names, overwrite=overwrite)
    use_cache(cache)
    given = {"seeds": seeds, "checkpoint": checkpoint, "shard": shard, "backend": backend}
    overrides = {key: value for key, value in given.items() if value is not None}
    overrides["same_code"] = same_code

    from jaxll._study.cluster import hosts

    with contextlib.ExitStack() as stack:
        is_writer = stack.enter_context(hosts.connected(**cluster)) if distributed else True
        # If the writer cannot have the folder, the other processes must stop too.
        with hosts.watching() if distributed else contextlib.nullcontext():
            if is_writer:
                stack.enter_context(output.reserved(out, names[:1]))
                output.claim(out, names, overwrite=overwrite)
        result = _run(experiment, overrides, record)
        if not is_writer:
            return
        out = output.still_free(out, names, overwrite=overwrite)
        if shard is None:
            report.write_report(result, out)
        else:
            result.save(out / names[0])
            print(f"Wrote {out / names[0]}; `jaxll merge {out} --out DIR` joins the shards.")
    print(report.throughput(result))


def merge(
    shards: Annotated[
        list[Path],
        typer.Argument(help="Result files, or folders of shards, of a run, or of a checkpoint."),
    ],
    out: Out,
    overwrite: Overwrite = False,
    same_code: SameCode = False,
) -> None:
    """Join shards, or runs of other learners or values, and write what `jaxll run` would have."""
    files = [file for path in shards for file in _results_in(path)]
    output.claim(out, report.FILES, overwrite=overwrite)
    with output.reserved(out, [report.RESULT]):
        result = jaxll.merge(files, same_code=same_code)
        report.write_report(result, output.still_free(out, report.FILES, overwrite=overwrite))


def _results_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(path.glob("shard-*.npz")) or list(path.glob(report.RESULT))
    if not (found or any(path.glob("block-*.npz"))):
        raise ValueError(f"{path} holds no shard-*.npz, no {report.RESULT} and no finished block")
    return found or [path]


def typed_record(entries: list[str] | None) -> list[Any]:
    from jaxll._experiments.names import Place, make_record

    return make_record(entries or [], Place("--record"))


def use_cache(folder: Path | None) -> None:
    from jaxll._study.cache import use_compilation_cache

    use_compilation_cache(folder)


def _shard_file(shard: str) -> str:
    from jaxll._study.cluster.shards import as_shard

    return "shard-{}-of-{}.npz".format(*as_shard(shard))


def _run(
    experiment: "Experiment", overrides: dict[str, Any], record: list[str] | None
) -> "jaxll.Result":
    arguments = experiment.build() | overrides
    if record:
        arguments["record"] = [*arguments.get("record", []), *typed_record(record)]
    over = experiment.axis_of_instances(arguments)
    try:
        result = jaxll.run(**arguments)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{experiment.path}: {error}") from None
    source = {
        "name": experiment.path.name,
        "text": experiment.text,
        "confidence": arguments.get("confidence", 0.95),
        "over": over,
    }
    return result._with_info(result.info | {"experiment_file": source})

"""`jaxll run` and `jaxll merge`, and the options that other commands share with them."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxll
from jaxll._cli import output

_CACHE = "Where compiled programs are kept; by default $JAXLL_CACHE or ~/.cache/jaxll."
_RECORD = "Also record this metric, as in 'quantile-regret(0.1)'. May be repeated."
_SAME_CODE = "Vouch that your own code computes what it did when stored."

Out = Annotated[Path, Option(metavar="DIR", help="The folder for results and figures.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that already exist.")]
Cache = Annotated[Path | None, Option(metavar="DIR", help=_CACHE)]
Record = Annotated[list[str] | None, Option(metavar="METRIC", help=_RECORD)]
SameCode = Annotated[bool, Option("--same-code", help=_SAME_CODE)]


def run(
    file: Annotated[Path, Argument(help="An experiment, in TOML.")],
    out: Out,
    seeds: Annotated[int | None, Option(min=1, help="In place of the file's.")] = None,
    overwrite: Overwrite = False,
    checkpoint: Annotated[
        Path | None, Option(metavar="DIR", help="Keep finished blocks here, and resume from them.")
    ] = None,
    same_code: SameCode = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run part I of N of the seeds, from 1, to `merge`.")
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other processes of a SLURM or Open MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join others; process 0 listens here.")
    ] = None,
    num_processes: Annotated[int | None, Option(min=1, help="With --coordinator.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="This one's, from 0.")] = None,
    cache: Cache = None,
    allow_import: Annotated[
        list[str] | None, Option(metavar="MODULE", help="Let the file run this module; repeatable.")
    ] = None,
    record: Record = None,
    backend: Annotated[
        str | None, Option(metavar="NAME", help="'tuned' or 'plain', in place of the file's.")
    ] = None,
) -> None:
    """Run an experiment file, and write its result, summary and figures."""
    from jaxll._experiments.experiment import read_experiment

    experiment = read_experiment(file, allow_import=allow_import or ())
    if not distributed and 0 < [coordinator, num_processes, process_id].count(None) < 3:
        raise ValueError(
            "give --coordinator, --num-processes and --process-id together, "
            "or pass --distributed to take the rest from the cluster"
        )
    distributed = distributed or coordinator is not None
    if distributed and shard is not None:
        raise ValueError("shards run on their own; leave out --shard, or the options for processes")
    names = output.REPORT if shard is None else (_shard_file(shard),)
    output.check_free(out, names, overwrite=overwrite)
    use_cache(cache)

    from jaxll._cli import report
    from jaxll._study.cluster import hosts

    with contextlib.ExitStack() as stack:
        is_writer = not distributed or stack.enter_context(
            hosts.connected(coordinator, num_processes=num_processes, process_id=process_id)
        )
        # If the writer cannot have the folder, the other processes must stop too.
        with hosts.watching() if distributed else contextlib.nullcontext():
            if is_writer:
                stack.enter_context(output.reserved(out, names[:1]))
                output.check_free(out, names, overwrite=overwrite)
        given = {"seeds": seeds, "checkpoint": checkpoint, "shard": shard, "backend": backend}
        arguments = experiment.build()
        arguments.update((key, value) for key, value in given.items() if value is not None)
        if record:
            arguments["record"] = [*arguments.get("record", []), *typed_record(record)]
        source: dict[str, object] = {"name": experiment.path.name, "text": experiment.text}
        source["confidence"] = arguments.get("confidence", 0.95)
        source["over"] = experiment.axis_of_instances(arguments)
        try:
            result = jaxll.run(**arguments, same_code=same_code)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{experiment.path}: {error}") from None
        if not is_writer:
            return
        result = result._with_info(result.info | {"experiment_file": source})
        out = output.still_free(out, names, overwrite=overwrite)
        if shard is None:
            report.write_report(result, out)
        else:
            result.save(out / names[0])
            print(f"Wrote {out / names[0]}; `jaxll merge {out} --out DIR` joins the shards.")
    print(report.throughput(result))


def merge(
    shards: Annotated[
        list[Path], Argument(help="Result files, or folders of shards, a run or a checkpoint.")
    ],
    out: Out,
    overwrite: Overwrite = False,
    same_code: SameCode = False,
) -> None:
    """Join shards, or runs of other learners or values, and write what `jaxll run` would have."""
    from jaxll._cli.report import write_report

    files = [file for path in shards for file in _results_in(path)]
    output.check_free(out, output.REPORT, overwrite=overwrite)
    with output.reserved(out, [output.RESULT]):
        result = jaxll.merge(files, same_code=same_code)
        write_report(result, output.still_free(out, output.REPORT, overwrite=overwrite))


def _results_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(path.glob("shard-*.npz")) or list(path.glob(output.RESULT))
    if not (found or any(path.glob("block-*.npz"))):
        raise ValueError(f"{path} holds no shard-*.npz, no {output.RESULT} and no finished block")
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

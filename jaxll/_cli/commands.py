"""The commands. Each imports what does its work only when it runs."""

import contextlib
import inspect
import json
import os
import sys
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxll
from jaxll._cli import output
from jaxll._cli.options import Overwrite, Record, ReplayOptions, SameCode, Several, TableOptions
from jaxll._core.spelling import match
from jaxll._experiments.catalogue import Maker, built_ins
from jaxll._reproduce import TITLES

_DEMO_FILE, _FIGURES_FOLDER = Path("jaxll-demo.png"), Path("jaxll-figures")
_CACHE = "Where compiled programs are kept; by default $JAXLL_CACHE or ~/.cache/jaxll."
_KINDS = {"learners": "learner", "environments": "environment", "metrics": "metric"}

Out = Annotated[Path, "The folder for results and figures.", "DIR"]
Cache = Annotated[Path | None, _CACHE, "DIR"]


def demo(
    seeds: Annotated[int, Option(min=1, help="Independent runs of each learner.")] = 8,
    out: Annotated[Path, "The figure to write."] = _DEMO_FILE,
    overwrite: Overwrite = False,
    cache: Cache = None,
) -> None:
    """Learn across tasks on handwritten digits, beside learning each task alone."""
    if out.suffix.lower() not in output.FIGURE_SUFFIXES or out.is_dir():
        raise ValueError(f"--out must name a .png, .pdf or .svg file, got {out}")
    with output.reserved(out.parent, [out.name], overwrite=overwrite or out == _DEMO_FILE):
        from jaxll._cli.demo import compare, draw
        from jaxll._study.cache import use_compilation_cache

        use_compilation_cache(cache)
        draw(compare(seeds), out)


def run(
    file: Annotated[Path, Argument(help="An experiment, in TOML.")],
    out: Out,
    seeds: Annotated[int | None, Option(min=1, help="In place of the file's.")] = None,
    overwrite: Overwrite = False,
    checkpoint: Annotated[Path | None, "Keep finished blocks here, to resume from.", "DIR"] = None,
    same_code: SameCode = False,
    shard: Annotated[str | None, "Run part I of N of the seeds, from 1, to `merge`.", "I/N"] = None,
    distributed: Annotated[bool, "Join the other processes of a SLURM or Open MPI job."] = False,
    coordinator: Annotated[str | None, "Join others; process 0 listens here.", "HOST:PORT"] = None,
    num_processes: Annotated[int | None, Option(min=1, help="With --coordinator.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="This one's, from 0.")] = None,
    cache: Cache = None,
    allow_import: Annotated[Several, "Let the file run this module; repeatable.", "MODULE"] = None,
    record: Record = None,
    backend: Annotated[str | None, "'tuned' or 'plain', in place of the file's.", "NAME"] = None,
) -> None:
    """Run an experiment file, and write its result, summary and figures."""
    from jaxll._experiments.experiment import read_experiment
    from jaxll._experiments.names import Place, make_record

    experiment = read_experiment(file, allow_import=allow_import or ())
    if not distributed and 0 < [coordinator, num_processes, process_id].count(None) < 3:
        raise ValueError(
            "give --coordinator, --num-processes and --process-id together, "
            "or pass --distributed to take the rest from the cluster"
        )
    distributed = distributed or coordinator is not None
    if distributed and shard is not None:
        raise ValueError("shards run on their own; leave out --shard, or the options for processes")
    if shard is None:
        output.check_free(out, output.REPORT, overwrite=overwrite)  # before the slow imports
    from jaxll._cli import report
    from jaxll._study.cache import use_compilation_cache
    from jaxll._study.cluster import hosts
    from jaxll._study.cluster.shards import as_shard

    names = output.REPORT if shard is None else ["shard-{}-of-{}.npz".format(*as_shard(shard))]
    use_compilation_cache(cache)
    with contextlib.ExitStack() as stack:
        is_writer = not distributed or stack.enter_context(
            hosts.connected(coordinator, num_processes=num_processes, process_id=process_id)
        )
        # If the writer cannot have the folder, the other processes must stop too.
        with hosts.watching() if distributed else contextlib.nullcontext():
            if is_writer:
                stack.enter_context(output.reserved(out, names, overwrite=overwrite))
        given = {"seeds": seeds, "checkpoint": checkpoint, "shard": shard, "backend": backend}
        arguments = experiment.build()
        arguments.update((key, value) for key, value in given.items() if value is not None)
        if record:
            arguments.setdefault("record", []).extend(make_record(record, Place("--record")))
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
    shards: Annotated[list[Path], Argument(help="Results; folders of shards, runs or blocks.")],
    out: Out,
    overwrite: Overwrite = False,
    same_code: SameCode = False,
) -> None:
    """Join shards, or runs of other learners or values, and write what `jaxll run` would have."""
    from jaxll._cli.report import write_report

    files = [file for path in shards for file in _results_in(path)]
    with output.reserved(out, output.REPORT, overwrite=overwrite):
        result = jaxll.merge(files, same_code=same_code)
        write_report(result, output.still_free(out, output.REPORT, overwrite=overwrite))


def replay(options: ReplayOptions) -> None:
    """Run a learner over your table of losses or forecasts."""
    options.check()
    from jaxll._cli.replay import replay_forecasts, replay_losses
    from jaxll._cli.replay_text import as_text

    report = replay_losses(options) if options.target is None else replay_forecasts(options)
    text = json.dumps(report, allow_nan=False) if options.json else as_text(report)
    output.show(report["notes"], text)


def certify(options: TableOptions) -> None:
    """Say who is best in your table, from which round on, and by what gap."""
    if options.target is None:
        table = jaxll.data.read_losses(options.file, **options.reading())
        notes = table.notes
    else:
        from jaxll.data._scoring import Rules, own_losses

        forecasts = jaxll.data.read_forecasts(options.file, **options.reading())
        table, notes = own_losses(forecasts, Rules.checked(gradient=False, **options.scoring()))
    certificate = jaxll.certify(table.to_env())
    best_name = None if certificate.best is None else table.names[certificate.best]
    added = {"best_name": best_name, "tau": certificate.tau(0), "table_notes": notes}
    text = json.dumps(certificate.to_dict() | added) if options.json else str(certificate)
    output.show(notes, text)


def reproduce(
    names: Annotated[Several, Argument(metavar="NAME", help="Figures; by default all.")] = None,
    quick: Annotated[bool, "Preview with fewer runs."] = False,
    out: Annotated[Path | None, f"The folder to fill; by default {_FIGURES_FOLDER}.", "DIR"] = None,
    list_: Annotated[bool, "Name the figures and exit."] = False,
    overwrite: Overwrite = False,
    cache: Cache = None,
) -> None:
    """Draw the theorems against measured regret, each figure with its data."""
    wording = {"what": "figure", "where": "NAME", "advice": "see `jaxll reproduce --list`"}
    chosen = list(dict.fromkeys(match(name, TITLES, **wording) for name in names or TITLES))
    if list_:
        width = max(map(len, chosen))
        print("\n".join(f"{name:{width}}  {TITLES[name]}" for name in chosen))
        return
    folder = out or _FIGURES_FOLDER
    files = [f"{name}.{kind}" for name in chosen for kind in ("png", "csv")]
    files += ["league.md"] if "league" in chosen else []
    with output.reserved(folder, files, overwrite=overwrite):
        if quick and "jax" not in sys.modules:
            _compile_faster()
        from jaxll._reproduce.output import write_all
        from jaxll._study.cache import use_compilation_cache

        use_compilation_cache(cache)
        write_all(chosen, folder, quick=quick)
    print(f"Brackets hold 95% confidence intervals. Wrote {len(files)} files to {folder}.")


def list_(
    name: Annotated[str | None, Argument(help=f"One name, or one of: {', '.join(_KINDS)}.")] = None,
) -> None:
    """Show the learners, environments and metrics that can be named."""
    groups = {title: built_ins(kind) for title, kind in _KINDS.items()}
    makers = {known: maker for group in groups.values() for known, maker in group.items()}
    if name is not None:
        advice = "`jaxll list` shows the names"
        name = match(name, [*groups, "envs", *makers], what="name", where="list", advice=advice)
    if name in makers:
        print(f"{_usage(name, makers[name])}\n\n{inspect.getdoc(makers[name])}")
        return
    for title, group in groups.items():
        if name is None or title.startswith(name[:3]):
            print(title.capitalize())
            for known, maker in group.items():
                summary = (inspect.getdoc(maker) or "").partition("\n")[0]
                print(textwrap.fill(f"  {_usage(known, maker)}", 100, subsequent_indent=" " * 10))
                print(f"      {summary}")
            print()
    print("`jaxll list NAME` describes one. Name your own as module:Name.")


ALL = (demo, run, merge, replay, certify, reproduce, list_)


def _results_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(path.glob("shard-*.npz")) or list(path.glob(output.RESULT))
    if not (found or any(path.glob("block-*.npz"))):
        raise ValueError(f"{path} holds no shard-*.npz, no {output.RESULT} and no finished block")
    return found or [path]


def _compile_faster() -> None:
    """Spend less on compiling, which is most of a preview and runs on busy cores already."""
    from importlib.metadata import version

    flags = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
    if version("jaxlib").startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"  # later versions abort on it
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"


def _usage(name: str, maker: Maker) -> str:
    arguments = [
        key if parameter.default is parameter.empty else f"{key}={_short(parameter.default)}"
        for key, parameter in inspect.signature(maker).parameters.items()
    ]
    return f"{name}({', '.join(arguments)})"


def _short(default: object) -> str:
    return repr(default) if len(repr(default)) < 30 and "\n" not in repr(default) else "..."

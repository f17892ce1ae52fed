"""`neuromast hil`: check a target against the simulator."""

import argparse
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neuromast.errors import NeuromastError
from neuromast.writing import check_folder, check_replaceable, replacing_folder

PAGE, JUNIT = "report.html", "junit.xml"
TARGET_FILES = ("firmware.elf", "target.log", "fixes.jsonl")
UNFINISHED = "unfinished"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", type=Path, help="a bundle folder")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--target", type=str.lower, choices=("runtime", "c", "cortex-m4"), help="(runtime)")
    where("--port", metavar="URL", help="a board, or `neuromast run --reply`, at this port")
    add("--baud", type=_count, help="of that port (default: the rig's node.baud, or 115200)")
    add("--method", type=str.lower, action="append", default=[], help="only this; may be repeated")
    add("--sweep", type=_count, metavar="N", help="sources in the sweep, or passages")
    add("--seed", type=_whole, default=0, help="of the simulator (%(default)s)")
    add("--timeout", type=_count, default=30, metavar="S", help="for one answer (%(default)s)")
    add("-o", "--output", type=Path, metavar="DIR", help="for reports (BUNDLE-hil/TARGET)")
    add("--junit", type=Path, metavar="FILE", help=f"(DIR/{JUNIT})")


def run(args: argparse.Namespace) -> int:
    from threadpoolctl import threadpool_limits

    from neuromast import load_bundle
    from neuromast_export.hil import report, runner, targets

    bundle = load_bundle(args.bundle)
    methods = list(dict.fromkeys(m for given in args.method for m in re.findall(r"[^, ]+", given)))
    if unknown := [name for name in methods if name not in bundle.methods]:
        raise NeuromastError(
            f"{bundle.path}: holds no method {unknown[0]}; choose {', '.join(bundle.methods)}"
        )
    kind, home = "port" if args.port else args.target or "runtime", bundle.path.resolve()
    folder = args.output or home.with_name(f"{home.name}-hil") / kind
    junit = args.junit or folder / JUNIT
    for path in (folder, junit):
        if path.resolve().is_relative_to(home):
            raise NeuromastError(f"{path}: lies in the bundle, which export replaces; go beside it")
    apart = junit.resolve().parent != folder.resolve()
    names = [PAGE, *TARGET_FILES, JUNIT if apart else junit.name]
    check_folder(folder, names)
    check_replaceable(junit)

    options = runner.Options(methods, args.sweep, args.seed, args.timeout)
    with replacing_folder(folder, names) as draft:
        with threadpool_limits(1), _keeping_logs(draft, folder / UNFINISHED):
            if args.port:
                opening = targets.port_target(args.port, args.baud or bundle.rig.baud)
            else:
                opening = targets.TARGETS[kind](bundle, draft)
            with opening as target:
                results = runner.run_scenarios(bundle, target, options)
        results += runner.check_output(target, results)
        title = f"HIL: {home.name} on {target.name}"
        report.write_page(title, bundle.rig, results, draft / PAGE)
        report.write_junit(title, results, junit if apart else draft / junit.name)

    table = [report.HEADER, *report.rows(results)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    failures = report.failure_lines(results)
    for line in failures:
        print(f"neuromast: {line}", file=sys.stderr)
    print(f"{title} {'FAILED' if failures else 'passed'}. See {folder / PAGE}")
    return 1 if failures else 0


@contextmanager
def _keeping_logs(draft: Path, folder: Path) -> Iterator[None]:
    """A run that breaks off leaves the last report whole, and its own logs apart from it."""
    try:
        yield
    except BaseException:
        if logs := [draft / name for name in TARGET_FILES if (draft / name).exists()]:
            with replacing_folder(folder, TARGET_FILES) as kept:
                for log in logs:
                    shutil.move(log, kept)
            print(f"neuromast: the target's logs are in {folder}", file=sys.stderr)
        raise


def _whole(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _count(text: str) -> int:
    if not _whole(text):
        raise argparse.ArgumentTypeError("it must be above zero")
    return int(text)

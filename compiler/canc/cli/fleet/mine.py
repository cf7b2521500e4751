"""Make candidates of the fleet's alarms, once or as they come."""

from argparse import ArgumentParser, Namespace

from canc.cli.fleet.options import add_artifact, add_logs, add_server, connect, headline, log_options, say
from canc.cli.signatures import add_caution, caution_options


def add_arguments(parser: ArgumentParser) -> None:
    add_artifact(parser)
    add_logs(parser, required=True)
    parser.add_argument("--days", type=float, metavar="N", help="of alarms; default: 7")
    parser.add_argument(
        "--watch", type=float, nargs="?", const=60, metavar="SECONDS", help="keep looking, by default every %(const)s s"
    )
    add_caution(parser)
    add_server(parser)


def execute(options: Namespace) -> None:
    from canc.releasing import mine, watch

    settings = (
        caution_options(options) | log_options(options) | ({} if options.days is None else {"days": options.days})
    )
    with connect(options) as fleet:
        if options.watch is None:
            rounds = iter([mine(fleet, options.artifact, options.normal, **settings)])
        else:
            rounds = watch(fleet, options.artifact, options.normal, options.watch, **settings)
        said: list[str] = []
        for proposed, refusals in rounds:
            lines = [f"{headline(c)}{'' if is_new else '  (proposed before)'}: {c.note}" for c, is_new in proposed]
            lines = [*lines, *map(str, refusals)] or ["no alarm needs a new signature"]
            say(*(line for line in lines if line not in said))
            said = lines

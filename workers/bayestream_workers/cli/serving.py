"""The command that answers on request."""

import gc
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import TYPE_CHECKING, Annotated

import typer

from bayestream.errors import ConfigError
from bayestream_workers.cli.options import KafkaOption, ModelsArgument, RedisOption
from bayestream_workers.terminal import say

if TYPE_CHECKING:
    from bayestream.config import Config

TOKEN = "BAYESTREAM_SERVE_TOKEN"


def serve(
    models: ModelsArgument,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8500,
    spamd_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Also speak spamd's protocol here, for the first mail model.")
    ] = None,
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs ${TOKEN}.")] = "127.0.0.1",
    spamd_allow: Annotated[
        list[str] | None,
        typer.Option(metavar="NETWORK", help="Who may use the spamd port, as in 10.0.0.0/24. Default: loopback."),
    ] = None,
    keep: Annotated[bool, typer.Option(help="Put the records that are scored on the events topic.")] = True,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
) -> None:
    """Answer over HTTP, and as spamd does, from a live copy of each model. Only workers learn."""
    import asyncio

    from bayestream.config.servers import Servers
    from bayestream.files.configs import load_config
    from bayestream_workers.door.desk import Desk
    from bayestream_workers.door.follower import Follower
    from bayestream_workers.door.keeper import Keeper
    from bayestream_workers.door.limits import Room, allow_many_files
    from bayestream_workers.spamd.protocol import Spamd
    from bayestream_workers.web import server
    from bayestream_workers.web.api.routes import PROBES, api_routes
    from bayestream_workers.web.guard import Rules, is_loopback

    configs, servers = list(map(load_config, models)), Servers.from_environment(kafka, redis)
    if len({config.name for config in configs}) < len(configs):
        raise ConfigError("two of these models have the same name.")
    networks, mail_model = _networks(spamd_allow or ()), _mail_model(configs) if spamd_port else ""
    if spamd_port and not networks and not is_loopback(host):
        raise ConfigError(f"spamd's protocol has no sign-in. To listen on {host}, name networks with --spamd-allow.")
    rules = Rules(server.token_for(host, TOKEN), has_forms=False, open_paths=PROBES)
    allow_many_files()

    keeper, room = Keeper(servers), Room()
    desks = {config.name: Desk(Follower(config, servers), keeper, keep) for config in configs}
    # Until the first copies are loaded a connection is refused, so that a client tries another door at once.
    for option, own in (("--port", port), ("--spamd-port", spamd_port)):
        if own:
            server.listen(host, own, option).close()
    for desk in desks.values():
        desk.follower.start()
    for desk in desks.values():
        desk.follower.await_first_try()
    # A collection that looked through all that numba has loaded would hold up the requests for 0.1 s.
    gc.freeze()
    gc.set_threshold(20_000)
    listener = server.listen(host, port, "--port")
    mail_listener = server.listen(host, spamd_port, "--spamd-port") if spamd_port else None

    async def beside() -> None:
        if mail_listener:
            await asyncio.start_server(Spamd(desks[mail_model], room, networks).serve, sock=mail_listener, backlog=2048)
            say(f"{mail_model} answers as spamd at {server.address_of(mail_listener)}")
        say(f"{', '.join(desks)} at http://{server.address_of(listener)}")

    server.serve(api_routes(desks, room), listener, rules, beside)


def _networks(written: Sequence[str]) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(own.strip(), strict=False) for some in written for own in some.split(",")]
    except ValueError as error:
        raise ConfigError(f"--spamd-allow: {error}.") from None


def _mail_model(configs: Sequence["Config"]) -> str:
    for config in configs:
        labels = [str(label).casefold() for label in config.input.labels or ["spam"]]
        if config.kind == "classifier" and config.input.format == "mail" and "spam" in labels:
            return config.name
    raise ConfigError('--spamd-port needs a model with format = "mail" and the label spam.')

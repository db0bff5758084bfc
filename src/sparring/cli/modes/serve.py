"""mode=serve: the game's server with its page and its bot service, until Ctrl-C."""

import json
import os
from dataclasses import asdict

from sparring.analysis import studio
from sparring.errors import SparringError
from sparring.live.guard import is_loopback
from sparring.live.interface import SECRET_VARIABLE, Hosting, check_secret, load_wire
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    config, wire = context.config, load_wire(context.config.game)
    serve = config.serve
    secret = serve.withheld or check_secret(SECRET_VARIABLE, os.environ.get(SECRET_VARIABLE))
    if not secret and not is_loopback(serve.host):
        raise SparringError(
            f"serve.host={serve.host} is not loopback, so the bot service and the run views need "
            f"a secret: set {SECRET_VARIABLE} in the environment, or serve.secret"
        )
    if config.live.url and serve.bot_port is None:
        raise SparringError("live.url with serve.bot_port=null leaves nothing to serve")
    shown = {
        "out": str(context.out),
        "game": config.game,
        "environment": asdict(context.environment),
    }
    hosting = Hosting(
        host=serve.host,
        port=serve.port,
        bot_port=serve.bot_port,
        secret=secret,
        origins=serve.origins,
        url=config.live.url,
        maps=context.environment.maps,
        out=str(context.out),
        seed=config.seed,
        studio=[studio.__name__, json.dumps(shown)],
    )
    wire.serve(hosting, context.say)

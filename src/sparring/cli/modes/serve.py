"""mode=serve: the site, with the game's own lobby and bot service if it has them, until Ctrl-C."""

import os
from dataclasses import asdict

from sparring.errors import SparringError
from sparring.live.guard import is_loopback
from sparring.live.serve_job import SECRET_VARIABLE, ServeJob, check_secret
from sparring.pipeline.context import Context
from sparring.web import hosting


def run(context: Context) -> None:
    config, serve = context.config, context.config.serve
    secret = serve.withheld or check_secret(SECRET_VARIABLE, os.environ.get(SECRET_VARIABLE))
    if not secret and not is_loopback(serve.host):
        raise SparringError(
            f"serve.host={serve.host} is not loopback, so the bot service and the run views need "
            f"a secret: set {SECRET_VARIABLE} in the environment, or serve.secret"
        )
    if config.live.url and serve.bot_port is None:
        raise SparringError("live.url with serve.bot_port=null leaves nothing to serve")
    job = ServeJob(
        host=serve.host,
        port=serve.port,
        bot_port=serve.bot_port,
        secret=secret,
        origins=serve.origins,
        url=config.live.url,
        game=config.game,
        environment=asdict(context.environment),
        out=str(context.out),
        seed=config.seed,
    )
    hosting.serve(job, context.say)

"""What all commands share: Hydra settings in, and one short message out if the user can fix it."""

import io
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from tqdm import tqdm

from dhsl_dist.cli.quoting import decode_keys, quote_text
from dhsl_dist.errors import UserError
from dhsl_dist.safe_text import for_terminal, without_secrets
from dhsl_dist.training.settings import CONF, Settings, build, dotted, groups_of, no_such_setting

if TYPE_CHECKING:
    from dhsl_dist.training.config import JobConfig

T = TypeVar("T")
# torch on a CPU, Arrow and DuckDB tell of a failed allocation only in their messages.
NO_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|bad_alloc", re.IGNORECASE)


def job_settings(*overrides: str) -> "JobConfig":
    """The trainer's settings under these command-line overrides."""
    # Only now: these import torch, and `prepare` does without it.
    from dhsl_dist.training.config import JobConfig
    from dhsl_dist.training.resolution import job_config

    return job_config(_parse([quote_text(override, JobConfig) for override in overrides]))


def log(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        tqdm.write(for_terminal(text))  # above a progress bar, if there is one
        sys.stdout.flush()


def fail(message: str) -> NoReturn:
    print(f"error: {for_terminal(message)}", file=sys.stderr, flush=True)
    sys.exit(2)


def run_command(
    name: str,
    schema: type[T],
    work: Callable[[T], None],
    fail: Callable[[str], NoReturn] = fail,
    resolve: Callable[[Settings, Settings], T] | None = None,
) -> None:
    """Parse the command line against conf/<name>.yaml and do the work, once for each trial.

    `resolve` makes the config from all the composed settings and those that the user gave.
    """
    # Hydra's notes on a sweep hold the arguments, secrets included, so they do not stay.
    scratch = tempfile.TemporaryDirectory(prefix="dhsl-sweep-", ignore_cleanup_errors=True)

    def trial(config: DictConfig) -> None:
        shutil.rmtree(f"{scratch.name}/sweep", ignore_errors=True)
        with _explained(schema, give_up):  # here too, or a sweep would go on past a failed trial
            composed = {key: decode_keys(value) for key, value in dotted(config).items()}
            given = _parse(OmegaConf.to_container(HydraConfig.get().overrides.task))
            work(resolve(composed, given) if resolve else build(schema, composed))

    def give_up(message: str) -> NoReturn:
        scratch.cleanup()  # now, since `fail` may end the process at once
        fail(message)

    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    store = ConfigStore.instance()
    store.store(f"{name}_schema", schema)
    for group, group_schema in groups_of(schema).items():
        store.store("schema", group_schema, group=group)
    os.environ.update(HYDRA_FULL_ERROR="1", DHSL_HYDRA_SCRATCH=f"{scratch.name}/sweep")
    with scratch, _explained(schema, give_up):
        sys.argv[1:] = _for_hydra(sys.argv[1:], schema)
        hydra.main(str(CONF), name, version_base="1.3")(trial)()


def _for_hydra(arguments: list[str], schema: type) -> list[str]:
    flags = {word.partition("=")[0] for word in arguments}
    if flags & {"--help", "-h", "--cfg", "-c", "--info", "-i"}:  # these print the settings
        arguments = [without_secrets(word) for word in arguments]
    sweep = bool(flags & {"--multirun", "-m"}) or "hydra.mode=MULTIRUN" in arguments
    return [quote_text(word, schema, sweep) for word in arguments]


def _parse(overrides: Any) -> Settings:
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {override.key_or_group: decode_keys(override.value()) for override in parsed}


@contextmanager
def _explained(schema: type, fail: Callable[[str], NoReturn]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        fail("interrupted")
    except (HydraException, OmegaConfBaseException) as error:
        fail(_explain(error, schema))
    except UserError as error:
        fail(str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
            detail = str(error).partition("\n")[0] or type(error).__name__
            fail(f"out of memory ({detail}): give the job more memory, ranks or machines")
        if isinstance(error, OSError):
            fail(str(error))
        raise


def _explain(error: BaseException, schema: type) -> str:
    text, cause = str(error), error.__cause__ or error.__context__ or error
    if unknown := re.match(r"Could not override '(.+?)'\.", text):
        return str(no_such_setting(unknown[1], schema))
    if missing := re.search(
        r"Could not find '(.+)'\s+Available options in '.+':((?:\n\t.+)+)", text
    ):
        options = [option for option in missing[2].split() if option != "schema"]
        return f"{missing[1].replace('/', '=')} does not exist; choose from {', '.join(options)}"
    reasons = dict.fromkeys(str(part).strip().partition("\n")[0] for part in (error, cause))
    return ": ".join(reason for reason in reasons if reason)

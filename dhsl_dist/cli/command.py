"""What all commands share: Hydra settings in, and one short message out if the user can fix it."""

import difflib
import os
import re
import shutil
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TypeVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from tqdm import tqdm

from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError
from dhsl_dist.model.config import ModelConfig
from dhsl_dist.nested import flatten
from dhsl_dist.safe_text import for_terminal
from dhsl_dist.training.config import DeepSpeedConfig, JobConfig, TrainConfig

T = TypeVar("T")
CONF = Path(__file__).parents[1] / "conf"
GROUPS = {
    "data": DataConfig,
    "model": ModelConfig,
    "train": TrainConfig,
    "deepspeed": DeepSpeedConfig,
}


def register(name: str, schema: type) -> None:
    store = ConfigStore.instance()
    store.store(f"{name}_schema", schema)
    for group, group_schema in GROUPS.items():
        store.store("schema", group_schema, group=group)


def checked(schema: type[T], settings: DictConfig) -> T:
    """The settings as the schema's dataclass. Merging anew refuses keys that `+` forced in."""
    plain = OmegaConf.to_container(settings, resolve=True, enum_to_str=True)
    return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), plain)))


def job_settings(*overrides: str) -> JobConfig:
    """The trainer's settings under these overrides, for programs."""
    register("train", JobConfig)
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return checked(JobConfig, hydra.compose("train", list(overrides)))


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
) -> None:
    """Parse the command line against conf/<name>.yaml and do the work, once for each trial."""

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # as after `| head`
            os._exit(128 + signal.SIGPIPE)
        except (HydraException, OmegaConfBaseException) as error:
            fail(_explain(error, schema))
        except (UserError, OSError) as error:  # after Hydra's, some of which are OSErrors
            fail(str(error))
        except KeyboardInterrupt:
            fail("interrupted")

    def trial(settings: DictConfig) -> None:
        with explained():  # here too, or a sweep would go on past a failed trial
            work(checked(schema, settings))

    register(name, schema)
    # Errors come to us unprinted, and Hydra's notes on a sweep stay out of the user's folders.
    scratch = Path(tempfile.gettempdir(), f"dhsl-sweep-{uuid.uuid4().hex}")
    os.environ.update(HYDRA_FULL_ERROR="1", DHSL_HYDRA_SCRATCH=str(scratch))
    try:
        with explained():
            hydra.main(str(CONF), name, version_base="1.3")(trial)()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _explain(error: BaseException, schema: type) -> str:
    if isinstance(error, MissingMandatoryValue):
        return f"set {error.full_key}"
    text, cause = str(error), error.__cause__ or error.__context__ or error
    unknown = re.match(r"Could not override '(.+?)'\.", text)
    if unknown or re.match(r"Key '.+' not in", text):
        key = unknown[1] if unknown else getattr(error, "full_key", "")
        GlobalHydra.instance().clear()  # the command is over, and composing needs Hydra anew
        settings = job_settings() if schema is JobConfig else schema
        known = flatten(OmegaConf.to_container(OmegaConf.structured(settings)))
        guesses = difflib.get_close_matches(key, known, 1)
        return f"there is no setting {key}" + "".join(f"; did you mean {g}?" for g in guesses)
    if missing := re.search(
        r"Could not find '(.+)'\s+Available options in '.+':((?:\n\t.+)+)", text
    ):
        options = [option for option in missing[2].split() if option != "schema"]
        return f"{missing[1].replace('/', '=')} does not exist; choose from {', '.join(options)}"
    reasons = dict.fromkeys(str(part).strip().partition("\n")[0] for part in (error, cause))
    return ": ".join(reason for reason in reasons if reason)

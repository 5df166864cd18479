"""The command line: parse, call, print. Each command imports what it needs when it runs."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from regcheck.cli import checking, desk, exploring, modelling, operating, pages
from regcheck.cli.conventions import FAILURE, WRONG_CALL
from regcheck.errors import ConfigurationError, DataError, DecisionError, RegcheckError, SourceError


def build_app() -> App:
    app = App(
        name="regcheck",
        help="Check each batch of data against a registered regression model.",
        version=lambda: version("regcheck"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for module in (checking, modelling, exploring, desk, pages, operating):
        module.add_commands(app)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        return build_app()(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        return _fail(f"{error} See --help.", WRONG_CALL)
    except ValidationError as error:
        from regcheck.pipeline.registration import explain

        return _fail(explain(error, "An option"), WRONG_CALL)
    except SourceError as error:
        return _fail(str(error), FAILURE)
    except (ConfigurationError, DataError, DecisionError) as error:
        return _fail(str(error), WRONG_CALL)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILURE
    except (RegcheckError, OSError) as error:
        return _fail(str(error), FAILURE)
    except MemoryError:
        return _fail("There is not enough memory for this table.", FAILURE)
    except Exception:
        traceback.print_exc()
        return _fail("That is a fault in regcheck. Nothing was half-written.", FAILURE)


def program() -> int:
    """`main`, as the whole of a process. The libraries' many objects are not worth collecting."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it tidies up.
    return main()


def _fail(message: str, status: int) -> int:
    from regcheck.render import text

    text.console(sys.stderr).print(
        text.plain("Error: ", "bold red") + text.plain(message), soft_wrap=True
    )
    return status

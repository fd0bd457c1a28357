"""The argument parser, exit statuses and progress bar that the commands share."""

import argparse
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import lfnf
from lfnf.cli.streams import StdoutError, guard_stdout, print_error
from lfnf.common.progress import ProgressCallback
from lfnf.common.urls import redact_url
from lfnf.decoder.backends import BACKEND_NAMES

_HEADER_FLAG = re.compile(r"-H|--h(?!elp)")  # with its abbreviations, and curl's spelling
_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class CheckFailedError(lfnf.LfnfError):
    """The command ran to its end, and a threshold or a conformance case failed: exit status 3."""


class _VersionAction(argparse.Action):
    """Reads the package metadata only for --version, as that would slow every command's start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(f"{parser.prog} {lfnf.__version__}")
        parser.exit()


class CommandParser(argparse.ArgumentParser):
    """A parser whose errors are one line, without credentials. `examples` has one on each line."""

    def __init__(self, name: str, description: str, examples: str) -> None:
        epilog = "examples:\n" + "\n".join(
            f"  {line.strip()}" for line in examples.strip().splitlines()
        )
        super().__init__(
            name, None, description, epilog, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        self._words: list[str] = []
        self.add_argument(
            "--version",
            action=_VersionAction,
            nargs=0,
            default=argparse.SUPPRESS,
            help="show the version of lfnf and exit",
        )

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse `args` as argparse does, but never echo the value of an HTTP header."""
        self._words = list(sys.argv[1:] if args is None else args)
        parsed_args, unknown_words = self.parse_known_args(self._words, namespace)
        if unknown_words and any(map(_HEADER_FLAG.match, self._words)):
            # Any of them may be part of a header's value.
            flags = [word.partition("=")[0] for word in unknown_words if word.startswith("--")]
            names = " ".join(flags) or "not shown, as they may belong to a header"
            self.error(f"unrecognized arguments: {names}")
        if unknown_words:
            self.error(f"unrecognized arguments: {' '.join(unknown_words)}")
        return parsed_args

    def error(self, message: str) -> NoReturn:
        """Print `message` without header values or URL credentials, and exit with status 2."""
        for word in self._words:
            if _HEADER_FLAG.match(word):
                message = message.replace(word, word.partition("=")[0])
            # Redact complete arguments first, as a URL in running text ends at a space.
            url = word.partition("=")[2] if word.startswith("-") else word
            message = message.replace(url, redact_url(url))
        print_error(f"{self.prog}: {message} (see --help)")
        self.exit(2)

    def add_backend(self) -> None:
        """Add --backend, the `backend` of `lfnf.open`."""
        self.add_argument(
            "--backend",
            choices=BACKEND_NAMES,
            default="auto",
            help="compiled kernels (jit) or ONNX Runtime (default: the faster for the file)",
        )

    def add_input(self, help_text: str = "a .lfnf file, or its URL") -> None:
        """Add FILE, which `help_text` describes, and the flags that `open_input` reads."""
        self.add_argument("file", metavar="FILE", help=help_text)
        self.add_argument("--partial", action="store_true", help="accept a truncated file")
        self.add_argument(
            "--header",
            action="append",
            default=[],
            type=_parse_header,
            metavar="NAME:VALUE",
            help="an HTTP header to send",
        )
        self.add_argument(
            "--timeout",
            type=float,
            default=30.0,
            metavar="S",
            help="for HTTP, in seconds (default: 30)",
        )
        self.add_backend()

    def run_command(
        self, command: Callable[[argparse.Namespace], None], argv: Sequence[str] | None
    ) -> int:
        """Call `command` with the parsed `argv`, and return the exit status.

        A failure is one line on standard error. The status is 3 for `CheckFailedError`, 130 for an
        interrupt, and 1 for any other failure. A usage error raises `SystemExit(2)`.
        """
        try:
            with _interrupt_on_termination(), guard_stdout():
                command(self.parse_args(argv))
        except (lfnf.LfnfError, MemoryError) as error:
            print_error(f"{self.prog}: {str(error) or 'out of memory'}")
            return 3 if isinstance(error, CheckFailedError) else 1
        except KeyboardInterrupt:
            print_error(f"{self.prog}: interrupted")
            return 130
        except StdoutError as error:
            if not isinstance(error.__cause__, BrokenPipeError):  # as after `| head`
                print_error(f"{self.prog}: {error}")
            return 1
        return 0


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, so that temporary files are removed."""

    def raise_interrupt(*_: object) -> NoReturn:
        with suppress(AttributeError):  # a closing terminal sends a second SIGHUP during cleanup
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous_handlers = {
        signal_number: signal.signal(signal_number, raise_interrupt)
        for signal_number in _TERMINATION_SIGNALS
        if signal.getsignal(signal_number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _parse_header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError("expected NAME:VALUE")
    return name.strip(), value.strip()


def create_pair_parser(
    parse_value: Callable[[str], Any], separator: str
) -> Callable[[str], tuple[Any, Any]]:
    """Return an argparse type for two values joined by `separator`, each read by `parse_value`."""

    def parse_pair(text: str) -> tuple[Any, Any]:
        try:
            first, second = map(parse_value, text.lower().split(separator))
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"expected two numbers such as 4{separator}4, not {text!r}"
            ) from None
        return first, second

    return parse_pair


def open_input(args: argparse.Namespace, **options: Any) -> lfnf.LightField:
    """Open the file that `CommandParser.add_input` parsed. `options` go to `lfnf.open`."""
    return lfnf.open(
        args.file,
        partial=args.partial,
        headers=dict(args.header),
        timeout=args.timeout,
        backend=args.backend,
        **options,
    )


@contextmanager
def show_progress_bar(label: str) -> Iterator[ProgressCallback]:
    """Yield a callback that draws `label`, a bar and the remaining time on standard error.

    The bar appears after 1 s in a terminal. Elsewhere it is one line every 10 s.
    """
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its default lock imports multiprocessing, which is slow
    bar_format = "{desc} {percentage:3.0f}% |{bar}| {elapsed} elapsed, {remaining} remaining"
    if sys.stderr.isatty():
        delay_seconds, interval_seconds = 1.0, 0.2
    else:
        delay_seconds, interval_seconds = 10.0, 10.0
        bar_format += "\n"
    with tqdm(
        desc=label,
        total=1,
        bar_format=bar_format,
        leave=False,
        smoothing=0.02,
        miniters=0,
        delay=delay_seconds,
        mininterval=interval_seconds,
    ) as bar:

        def update_bar(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update_bar

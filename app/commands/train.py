"""`train`: a new run, or more of an old one, with no window."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from app.commands.lookup import find_dataset
from app.commands.planning import (
    budget_of,
    converts,
    plan_conversion,
    plan_run,
    refuse_new_run_options,
)
from app.signals import defer_signals
from app.terminal import print_device, print_warning, say, watch
from engine import runs, team
from engine.data.formats import detect
from engine.devices import choose_device
from engine.errors import DivergedError, InputError, TeamError
from engine.history import describe_scale
from engine.jobs import finish, until
from engine.models.registry import model_kind
from engine.training.schedule import Budget
from engine.training.session import Session


def run(options: Namespace) -> int:
    device = choose_device(options.device, print_warning)
    with team.joined(device), _leader_speaks():
        print_device(device)
        return _run(options, device)


@contextlib.contextmanager
def _leader_speaks() -> Iterator[None]:
    """Under torchrun the others would repeat every line. Their errors still get through."""
    if team.leads():
        if team.size() > 1:
            say(f"Sharing each batch between {team.size()} processes.")
        yield
        return
    with (
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        yield


def _run(options: Namespace, device: torch.device) -> int:
    resumes = runs.is_run(options.source) and not converts(options)
    session = _resume(options, device) if resumes else _start(options, device)
    with defer_signals() as signals:
        try:
            _train(session, lambda: bool(signals))
        except DivergedError as error:
            last = runs.last_save(session.folder, session.record.step)
            raise DivergedError(f"{error} {last}") from error
        finally:
            session.close()
            for event in session.take_events():
                print_warning(event)
        print(f"Saved {session.folder} after {session.seconds:.0f} s: {_summary(session)}")
        if signals:
            say(f"Stopped early. To go on: train {session.folder}")
    return 128 + signals[0] if signals else 0


def _train(session: Session, stop: Callable[[], bool]) -> None:
    try:
        for note in session.notes:
            say(note)
        for warning in session.warnings:
            print_warning(warning)
        watch(until(session.train(), stop), lambda: _news(session))
    except (OSError, TeamError) as error:
        # Ctrl-C also ends a program that the progress bar is piped to, and the rest of a team.
        if isinstance(error, OSError) or not stop():
            finish(session.save())
            raise
    finish(session.save())


def _start(options: Namespace, device: torch.device) -> Session:
    if runs.is_run(options.source):
        job, folder = plan_conversion(options, device, endless=False)
    elif options.dataset is not None:
        raise InputError(f"--dataset is for a run, and {options.source} is none. Leave it out.")
    else:
        job, folder = plan_run(detect(options.source), options, device, endless=False)
    plan = watch(job)
    if budget_of(options) is None and plan.budget is not None:
        _announce_default(plan.budget)
    return watch(Session.start(plan, folder, may_number=options.out is None))


def _resume(options: Namespace, device: torch.device) -> Session:
    refuse_new_run_options(options)
    session = Session.open(options.source, device)
    budget = budget_of(options)
    if budget is None and (session.schedule.ended or session.schedule.open_ended):
        budget = model_kind(session.record.model).default_budget(device)
        _announce_default(budget)
    find_dataset(session, options.dataset)
    watch(session.resume(budget))
    return session


def _announce_default(budget: Budget) -> None:
    unit = "steps" if budget.in_steps else "s"
    say(f"Budget: {budget.amount:,.0f} {unit}. Change it with --seconds or --steps.")


def _news(session: Session) -> str:
    for event in session.take_events():
        print_warning(event)
    return _summary(session)


def _summary(session: Session) -> str:
    parts = [f"step {session.step}"]
    for last in session.history[-1:]:
        parts += [f"{last.rays_per_second:,.0f} rays/s", f"train {last.train_psnr:.1f} dB"]
        if last.held_out_psnr is not None:
            parts.append(f"held out {last.held_out_psnr:.1f} dB")
        parts[-1] += f" at {describe_scale(last.scale)}"
    return ", ".join(parts)

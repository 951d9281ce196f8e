"""Start, pause and save, and how training is going."""

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.theme import ACCENT, MUTED, WARM, Theme, line_theme
from app.window.widgets import CONTENT_WIDTH, heading, tip
from engine.history import Metrics, describe_scale
from engine.status import RunStatus, Status
from engine.worker import Worker

_FIGURES = {
    "Step": "Training steps taken.",
    "Time": "Time spent training.",
    "Rays/s": "Pixels learnt from in each second of training.",
    "Train": "PSNR on a fixed sample of the training photos' pixels, at the finest trained scale.",
    "Held out": "The same on photos that training never sees: an estimate of eval's score.",
    "Saved": "The step that the run's folder holds.",
}
_COLOURS = {"Train": ACCENT, "Held out": WARM}
_NOTHING = "-"


class TrainingPanel:
    def __init__(self, worker: Worker, theme: Theme) -> None:
        self._worker, self._theme = worker, theme
        self._plotted: tuple[Metrics, ...] | None = None
        heading("Training", theme)
        half = (CONTENT_WIDTH - px(8)) // 2
        with dpg.group(horizontal=True):
            start = dpg.add_button(tag="train", width=half, callback=lambda: self.toggle())
            tip(start, "Start or pause training (Space). The view stays live.")
            save = dpg.add_button(
                tag="save", label="Save", width=half, callback=lambda: worker.save()
            )
            tip(save, "Save the run now (Ctrl+S). It is also saved periodically, and on exit.")
        tip(
            dpg.add_progress_bar(tag="schedule", width=CONTENT_WIDTH),
            "The learning rate falls along this bar, and the picture is best at its end. With "
            "no budget, each round is followed by a longer one.",
        )
        with dpg.table(header_row=False, width=CONTENT_WIDTH):
            for _ in range(3):
                dpg.add_table_column()
            for names in (list(_FIGURES)[:3], list(_FIGURES)[3:]):
                with dpg.table_row():
                    for name in names:
                        self._add_figure(name)
        dpg.add_text(tag="score scale", color=MUTED)
        self._add_plot()

    def toggle(self) -> None:
        if self._worker.status.training:
            self._worker.pause()
        else:
            self._worker.train()

    def sync(self, status: Status) -> None:
        run = status.run
        usable = run is not None and not status.failed
        startable = usable and not status.following
        dpg.configure_item(
            "train", label="Pause" if status.training else "Start", enabled=startable
        )
        dpg.bind_item_theme("train", self._theme.chosen if startable and not status.training else 0)
        dpg.configure_item("save", enabled=usable)
        dpg.configure_item("schedule", overlay=_activity(status))
        dpg.set_value("schedule", run.schedule.share_spent if run else 0.0)
        figures = _figures(run) if run else {}
        for name in _FIGURES:
            dpg.set_value(f"figure {name}", figures.get(name, _NOTHING))
        history = run.history if run else ()
        dpg.set_value(
            "score scale", f"PSNR at {describe_scale(history[-1].scale)}" if history else ""
        )
        if history != self._plotted:
            self._plot(history)

    def _add_figure(self, name: str) -> None:
        with dpg.group() as cell:
            dpg.add_text(name, color=_COLOURS.get(name, MUTED))
            dpg.bind_item_font(dpg.add_text(tag=f"figure {name}"), self._theme.heading_font)
        dpg.bind_item_theme(cell, self._theme.tight)
        tip(cell, _FIGURES[name])

    def _add_plot(self) -> None:
        quiet = {"no_inputs": True, "no_menus": True, "no_mouse_pos": True}
        with dpg.group() as plot, dpg.plot(width=CONTENT_WIDTH, height=px(88), **quiet):
            dpg.add_plot_axis(dpg.mvXAxis, tag="seconds axis")
            with dpg.plot_axis(dpg.mvYAxis, tag="psnr axis", tick_format="%g dB"):
                for name, colour in _COLOURS.items():
                    series = dpg.add_line_series([], [], tag=f"curve {name}")
                    dpg.bind_item_theme(series, line_theme(colour))
        tip(plot, "PSNR against training time. It dips when a new round starts, then ends higher.")

    def _plot(self, history: tuple[Metrics, ...]) -> None:
        self._plotted = history
        curves = {
            "Train": {point.seconds: point.train_psnr for point in history},
            "Held out": {
                p.seconds: p.held_out_psnr for p in history if p.held_out_psnr is not None
            },
        }
        for name, curve in curves.items():
            dpg.set_value(f"curve {name}", [list(curve), list(curve.values())])
        values = [value for curve in curves.values() for value in curve.values()] or [16.0, 29.0]
        # At least 8 dB, which keeps the labels whole numbers.
        dpg.set_axis_limits("psnr axis", min(min(values) - 1, max(values) - 7), max(values) + 1)
        end = 1.08 * max([10, *curves["Train"]])
        dpg.set_axis_limits("seconds axis", 0, end)
        # Dear PyGui's own ticks run into each other at this width.
        gap = next(gap for gap in (5, 10, *(15 * 2**n for n in range(30))) if end < 4.5 * gap)
        ticks = tuple((_clock(tick), tick) for tick in range(0, int(0.95 * end) + 1, gap))
        dpg.set_axis_ticks("seconds axis", ticks)


def _activity(status: Status) -> str:
    if status.failed:
        return "Failed"
    if status.run is None:
        return "Loading" if status.loading else "No run"
    schedule = status.run.schedule
    if status.following:
        return f"Following another trainer: {schedule.share_spent:.0%}"
    if schedule.ended and not schedule.open_ended:
        return "Finished"
    stage = f"round {schedule.restarts + 1}, " if schedule.open_ended else ""
    return f"{'Training' if status.training else 'Paused'}: {stage}{schedule.share_spent:.0%}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02d}"


def _figures(run: RunStatus) -> dict[str, str]:
    figures = {
        "Step": f"{run.step:,}",
        "Time": _clock(run.seconds),
        "Saved": f"{run.saved_step:,}",
    }
    for last in run.history[-1:]:
        figures["Rays/s"] = f"{round(last.rays_per_second, -2):,.0f}"
        figures["Train"] = f"{last.train_psnr:.2f} dB"
        if last.held_out_psnr is not None:
            figures["Held out"] = f"{last.held_out_psnr:.2f} dB"
    return figures

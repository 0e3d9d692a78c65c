"""A project's stand-in: a held batch job that ends when the project does, so that other jobs can depend on it."""

from samrm_bs.protocol import JobReport, Order
from samrm_bs.station import lifecycle
from samrm_bs.station.books import Books, Project


def orders(project: Project) -> list[Order]:
    record = project.record
    if record.stand_in is None or record.state == "submitting":
        return []
    is_due = _is_due(project)
    order = Order(
        job=record.stand_in,
        project=record.name,
        spool=record.spool,
        revision=record.terms.revision,
        want="released" if is_due else "held",
        admitted=True,
        native_id=record.stand_in_id,
        first=False,
        project_has_run=True,
        watch=is_due,
        stands_in=True,
        verdict=int(record.outcome != "complete") if is_due else None,
    )
    return [order]


def apply(books: Books, project: Project, news: JobReport) -> None:
    """Whoever cancels or releases the job whose id they were given means the project."""
    record = project.record
    if news.event == "released_early":
        lifecycle.lift_hold(books, project)
    if news.event in ("released", "ended", "refused"):
        record.stand_in = None
        if news.event != "released" and not _is_due(project):
            lifecycle.cancel(books, project, news.detail or f"its job {record.stand_in_id} was cancelled")
    elif news.native_id in (None, record.stand_in_id):
        project.stand_in_trouble = news.detail
        return
    record.stand_in_id = news.native_id or record.stand_in_id
    books.save_project(project)
    books.orders_changed(project)
    books.project_changed.fire()


def _is_due(project: Project) -> bool:
    return project.record.state == "ending" and not project.jobs

"""What to do about a finding, and whether the card or software is likely at fault."""

from dataclasses import asdict

from soak.i18n import Translatable, _
from soak.model.findings import Finding, NextStep
from soak.report import in_common
from soak.report.context import ReportContext
from soak.report.cures import cure_text
from soak.report.tune import offer

NEXT_STEPS: dict[NextStep, Translatable] = {
    "restart_instance": _(
        "Save the log, then restart the process. With --restart, soak does so itself and measures the recovery."
    ),
    "check_setup": _(
        "Read the log from the server's start, and check that it sees its card and that driver, "
        "toolkit and image versions match."
    ),
    "check_card": _("Keep work off the card, and save its health and the kernel log."),
    "check_worker": _("Read that server's own log, then restart it, and not the targets in front of it."),
    "reduce_card_memory": _("Run fewer instances on the card, or use smaller batches."),
    "check_host_memory": _(
        "Look for “Out of memory” in the kernel log, and compare the container's memory limit with the process's peak."
    ),
    "find_crash": _(
        "Find how the process ended: its exit code (137 is a kill, 139 a segfault), the kernel log and any core file."
    ),
    "dump_stacks": _("Take the stacks of the hung process (`py-spy dump --pid PID`) before you restart it."),
    "read_logs": _("Read the server's log and the kernel log around the onset."),
    "restart_aged": _(
        "Restart the server: if a request is cheap again, something in it grows with the work done. "
        "Then restart it on a schedule, and report it with “soak bundle”."
    ),
    "compare_with_peers": _(
        "Compare the log, settings and card with a peer's. If the instances are meant to differ, "
        "give them different values of “group” in the scenario."
    ),
    "reduce_load": _("Lower the load, or add instances. “soak capacity” finds how much the service can take."),
    "check_cooling": _("The card got hotter as it slowed: check its cooling, and whether it lowers its clock."),
    "run_longer": _("Add load with `soak resume --extend`, to see whether it levels off."),
    "schedule_restarts": _(
        "Restart the instances on a schedule, well before the limit is reached, and report the leak with “soak bundle”."
    ),
    "free_disk": _("Clear the server's output folder more often, or give it a larger disk."),
    "raise_fd_limit": _("See what stays open (`ls -l /proc/PID/fd`). A higher limit (`ulimit -n`) only buys time."),
    "isolate_documents": _(
        "Send each document alone to a fresh instance to confirm it, and keep it out of the corpus until it is fixed."
    ),
    "find_recycler": _(
        "Find what replaces it: a crash, a supervisor, a liveness probe, or a limit on its age or requests "
        "(gunicorn: max_requests). A process that never grows old hides leaks and ageing from this run."
    ),
    "replay": _("Run “soak replay” on this run to find the fewest documents that bring the fault back."),
    "compare_outputs": _(
        "Parse one of the documents on this instance and on a fresh one, and compare the two results."
    ),
    "check_wrong_output": _(
        "Do not trust the text that it gave since the onset. Restart it; if the text is still wrong, "
        "move it to another card to tell the card from the software."
    ),
    "check_setup_for_text": _(
        "The text was wrong from the start, so suspect the set-up: the model's files, the backend and the options. "
        "Send one of the documents by hand and read the answer."
    ),
    "check_concurrency": _(
        "Do not trust the text that it gave since the onset. Another document's text points to how the server keeps "
        "concurrent requests apart: run it with one request at a time to see whether the fault goes."
    ),
    "settle_outputs": _(
        "Check the example against its document, or run again with a third instance. "
        "Instances that differ by design belong in different groups of the scenario."
    ),
}
_VERDICTS = {
    "card": _("Likely the card."),
    "software": _("Likely software or a document."),
    "unknown": _("Card or software: cannot tell yet."),
}
_EXPERIMENTS = {
    "reset_card": _("To settle it, reset the card and run again: if the fault returns there, open a hardware ticket."),
    "stress_card": _(
        "To settle it, stress the idle card (Ascend: `ascend-dmi --dg -i aicore -s`): if that fails, "
        "open a hardware ticket."
    ),
    "other_card": _(
        "To settle it, run “soak replay” with a --target on another card: if the fault comes there too, "
        "file a bug report."
    ),
}
_CLUES = {
    "hardware_code": _("For the card: {code} is {meaning}."),
    "ecc_rose": _("For the card: its count of uncorrectable ECC errors rose by {count}."),
    "probe_failed": _("For the card: a known computation failed on it, in a process of its own."),
    "card_vanished": _("For the card: its tool stopped listing it."),
    "one_card": _(
        "For the card: {count} of the {of} separate times that this fault came were on it, more than chance explains."
    ),
    "failed_together": _("For the card: separate processes on it failed at one moment."),
    "card_alarm": _("For the card: it raised an alarm itself."),
    "several_cards": _("For software: this fault came {of} separate times, on {count} cards."),
    "document": _("For a document: the fault follows one document."),
    "kernel_error": _("For software: AI Core error {code} says that {meaning}."),
    "unclear_code": _("Either way: {code} ({meaning})."),
    "one_chip": _(
        "This fault came {count} separate times, all on this card, "
        "but the run does not show that others would have been spared."
    ),
    "once": _("This fault came only once, so it is not known whether it keeps to this card."),
    "ecc_steady": _("The card counted no new uncorrectable ECC error."),
    "ecc_unread": _("The card's ECC counts were not read around the onset."),
    "card_unseen": _("The card was not watched, so a hardware fault would have gone unseen."),
}


def verdict(run: ReportContext, finding: Finding) -> str:
    return run.words(_VERDICTS[finding.triage.verdict]) if finding.triage else ""


def advice(run: ReportContext, finding: Finding) -> str:
    experiment = run.words(_EXPERIMENTS[finding.triage.experiment]) if finding.triage else ""
    shared = finding.in_common if finding.next_step == "follow_feature" else None
    step = in_common.advice(finding, shared) if shared else NEXT_STEPS[finding.next_step]
    if finding.where and finding.next_step == "dump_stacks":
        step = _("Restart the server, and report where it is stuck: “soak bundle” packs the stacks.")
    cure = finding.cure
    proof = offer.proof(run.history, cure, run.words) if cure else None
    tried = run.words.stored(cure_text(cure)) if cure else None
    return run.words.paragraph([tried, None if cure and cure.confirmed else run.words(step), experiment, proof])


def clues(run: ReportContext, finding: Finding) -> list[str]:
    """The evidence for its verdict, the weightiest first."""
    if not (triage := finding.triage):
        return []
    words = run.words
    lines = [
        words(_CLUES[clue.name], meaning=run.names.meaning(clue.code or ""), **asdict(clue)) for clue in triage.clues
    ]
    if triage.chips:
        lines.append(words("The log names chip {chips}.", chips=words.series(map(str, triage.chips))))
    return lines

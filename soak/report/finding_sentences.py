"""The sentences from which `findings` chooses by a finding's kind, patterns and measure."""

from soak.i18n import Translatable, _, ngettext, pgettext
from soak.model.findings import FindingKind, Measure, Pattern, Resource
from soak.model.records import Outcome

WHAT_HAPPENED: dict[FindingKind, Translatable] = {
    "instance_failed": _("{who} began to fail {onset} and did not come back."),
    "outage": _("{who} began to fail {onset}."),
    "hang": _("{who} stopped answering {onset}."),
    "device_fault": _("{cards} showed a fault {onset}."),
    "restart_loop": _(
        "the process of {who} was replaced at least {episodes} times, first {onset}, though it stayed in service."
    ),
    "success_decline": _("success on {who} fell by {size} points, beginning {onset}."),
    "slowdown": _("the same documents came to take {size}% longer on {who}, beginning {onset}."),
    "outlier": _("{who} took {size}% longer than peers did for like documents, beginning {onset}."),
    "poison_document": ngettext(
        "one document keeps failing where others pass: {documents}.",
        "{n} documents keep failing where others pass: {documents}.",
    ),
    "output_drift": _("the same documents' text from {who} shrank by {size}%, beginning {onset}."),
    "wrong_output": _(
        "{who} claimed success with the wrong text, beginning {onset}, "
        "in {size}% of the {samples:,} answers that were checked from then on: {wrong}."
    ),
}
# These replace a kind's sentence where a finding has such a pattern or measure.
VARIANTS: dict[FindingKind, dict[Pattern | Measure, Translatable]] = {
    "instance_failed": {
        "partial": _("{who} began to fail {onset}, and went on failing {size}% of requests to the end."),
        "from_start": _("{who} failed from the first request of the load on."),
        "behind_proxy": _("the server {workers} behind the proxy {router} failed {onset} and did not come back."),
        "behind_router": _("worker {workers} behind the router {router} failed {onset} and did not come back."),
        "model_server": _("the model server {parts} failed {onset} and did not come back."),
    },
    "outage": {
        "behind_proxy": _("the server {workers} behind the proxy {router} failed {onset}."),
        "behind_router": _("worker {workers} behind the router {router} failed {onset}."),
        "model_server": _("the model server {parts} failed {onset}."),
        "repeated": _("{who} failed {episodes} times, first {onset}."),
        "restart_loop": _("{who} died and started again {episodes} times, first {onset}."),
    },
    "hang": {
        "behind_proxy": _("the server {workers} behind the proxy {router} stopped answering {onset}."),
        "model_server": _("the model server {parts} stopped answering {onset}."),
        "from_start": _("{who} answered no request from the start of the load on."),
    },
    "device_fault": {
        "failed_together": _("the instances on {cards} failed together {onset}."),
        "card_unhealthy": _("the health of {cards} left OK {onset}."),
        "card_vanished": _("{cards} vanished from the device tool's output {onset}."),
        "probe_failed": _("{cards} failed a known computation {onset}."),
    },
    "success_decline": {
        "bursts": _("success on {who} fell by {size} points in repeated bursts, the first {onset}."),
    },
    "slowdown": {
        "cpu_rise_pct": _("the same documents came to take {size}% more CPU on {who}, beginning {onset}."),
        "bursts": _("the same documents took {size}% longer on {who} in repeated bursts, the first {onset}."),
    },
    "outlier": {
        "unmatched": _(
            "{who} took {size}% longer than peers did, beginning {onset}, "
            "but the record does not show that the documents were alike."
        ),
        "failed_pct": _("{who} failed {size}% of requests where peers failed {peers_pct}%, beginning {onset}."),
    },
    "poison_document": {
        "breaks_instance": ngettext(
            "one document breaks the instance that it touches: {documents}.",
            "{n} documents break the instance that they touch: {documents}.",
        ),
    },
    "output_drift": {
        "junk_pct": _("{size}% of the text from {who} turned garbled or repeated, beginning {onset}."),
    },
    "wrong_output": {
        "from_start": _(
            "{who} claimed success with the wrong text from the start, "
            "in {size}% of the {samples:,} answers that were checked: {wrong}."
        ),
        "undecided": _(
            "{who} disagree on the text of the same documents in {size}% of the {samples:,} answers that were "
            "compared ({wrong}), and nothing says which is right."
        ),
        "known": _("{who} misread the known-answer page in {size}% of tries, beginning {onset}: {wrong}."),
    },
}
# Where a slowdown's time went.
CPU: dict[Pattern, Translatable] = {
    "more_work": _("It does more work: each request costs {times} times the CPU that it did ({before}, then {after})."),
    "waits_longer": _(
        "It waits longer, as for a card, a lock, a disk or another server: CPU a request ({before}, then {after}) "
        "does not explain the time."
    ),
}
RESOURCES: dict[Resource, Translatable] = {
    "card_memory_mb": _("memory in use on {owner}"),
    "card_memory_pct": pgettext("as a share", "memory in use on {owner}"),
    "process_card_memory_mb": _("the card memory held by {owner}"),
    "process_memory_mb": _("the process memory of {owner}"),
    "host_memory_mb": _("host memory in use on {owner}"),
    "disk_mb": _("disk space in use on {owner}"),
    "inodes": _("the number of inodes in use on {owner}"),
    "descriptors": _("the number of descriptors held by {owner}"),
}
SIZES: dict[Measure, Translatable] = {
    "failed_pct": _("Failed: {size} of the {n:,} requests concerned."),
    "silent_s": _("Without an answer for {size}."),
    "between_restarts_s": _("Time between the replacements that were seen: {size}, from {n:,} of them."),
    "success_drop_pct": _("Points of success lost: {size}, from {n:,} requests."),
    "slowdown_pct": _("Extra time for the same documents: {size}, from {n:,} requests."),
    "cpu_rise_pct": _("Extra CPU time for the same documents: {size}, from {n:,} requests."),
    "slower_than_peers_pct": _("Extra time beside peers, at like concurrency: {size}, from {n:,} requests."),
    "growth_per_hour": _("Growth an hour: {size}, from {n:,} samples."),
    "jump": _("Size of the jump: {size}, from {n:,} samples."),
    "text_lost_pct": _("Text lost against the same documents' earlier output: {size}, from {n:,} results."),
    "junk_pct": _("Garbled or repeated text: {size}, from {n:,} results."),
    "bad_samples_pct": _("Bad health samples or probes since the onset: {size} of {n:,}."),
    "wrong_pct": _("Answers with the wrong text, since the onset: {size} of the {n:,} that were checked."),
    "misread_pct": _("Known-answer pages misread since the onset: {size} of {n:,}."),
}
# The patterns that are a line of evidence.
PATTERNS: dict[Pattern, Translatable] = {
    "restarted": _("soak's restart command brought it back."),
    "restart_loop": _("The process was started again {n} times, and not by soak."),
    "health_stayed_green": _("The health check said that all was well throughout."),
    "neighbours_well": _("Other instances on the same card went on passing."),
    "hidden_by_proxy": _("No client noticed: the proxy sent their requests to its other servers."),
    "set_aside": _(
        "After such a cut the proxy leaves that server alone for a while (nginx: max_fails, fail_timeout), "
        "so {set_aside} more requests got a 502."
    ),
    "may_level_off": _("A cache that is still filling would look the same. Only a longer run can tell them apart."),
    "stepped": _("The change came in one step."),
    "gradual": _("The change was gradual."),
    "stalls": _("The time is lost in stalls: {stalled_pct}% of the requests took several times as long as usual."),
    "one_peer": _("There is only one peer to compare with, so this shows that they differ, not which is usual."),
    "own_text": _(
        "Beside its document's own text, a typical wrong answer held {own_words_pct}% of the words, "
        "{own_numbers_pct}% of the numbers and {own_pages_pct}% of the pages. "
        "It changed {own_changed_pct}% of its numbers, and added {own_extra_pct}% of other text."
    ),
    "known_failed": _("The known-answer page was misread too."),
}
ANSWERS: dict[Outcome, Translatable] = {
    "ok": _("a result"),
    "server_error": _("a server error"),
    "rejected": _("a refusal"),
    "overloaded": _("word of overload"),
    "bad_output": _("an empty or malformed result"),
    "timeout": _("no answer by the deadline"),
    "connection_error": _("a connection error"),
    "unfinished": _("no answer before the run ended"),
}
FILES: dict[str, Translatable] = {
    "pdf": _("PDF files"),
    "image": _("image files"),
    "office": _("Office files"),
    "scan": _("scans"),
}

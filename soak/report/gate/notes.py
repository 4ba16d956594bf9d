"""The sentence for each kind of `Reason`. Besides its values it may use `names`, or their `first` and `second`."""

from soak.i18n import _, ngettext

NOTES = {
    "no_requests": _("No request of the load finished."),
    "no_success": _("No request succeeded."),
    "few_requests": ngettext("Only one request succeeded. Run longer.", "Only {n} requests succeeded. Run longer."),
    "stuck": _(
        "A request to {names} was still open long past the usual time. Run past --timeout to see whether it hung."
    ),
    "dropped": ngettext(
        "One arrival found every session waiting for an answer, and was not served.",
        "{n:,} arrivals found every session waiting for an answer, and were not served.",
    ),
    "baseline_cached": _("It measured a cache. Run it again with --unique-uploads."),
    "baseline_limited": _("soak itself was the limit in it."),
    "worst_instance": _("The worst is {names}."),
    "silent_instances": _("No request finished on {names}."),
    "worst_window": _("The worst is from {from_s} to {to_s}."),
    "empty_windows": ngettext(
        "One window holds no finished request. Give a longer --window.",
        "{n} windows hold no finished request. Give a longer --window.",
    ),
    "no_pages": _("The run does not record pages."),
    "some_pages": ngettext(
        "One success has no page count, and counts as 0 pages.",
        "{n:,} successes have no page count, and count as 0 pages.",
    ),
    "codes": _("Seen: {names}. `soak explain CODE` says what each means."),
    "no_logs": _("No server log was read. Run with --log."),
    "some_logs": _("No log was read for {names}. Run with --log."),
    "findings": _("Found: {names}. `soak report` gives the evidence."),
    "unwatched_log": _(
        "The log of {names} was shown to work for as little as {pct:.0f}% of the load. The report's coverage says why."
    ),
    "unwatched_process": _(
        "The process of {names} was sampled for as little as {pct:.0f}% of the load. The report's coverage says why."
    ),
    "unwatched_card": _(
        "Cards were sampled for as little as {pct:.0f}% of the load: {names}. The report's coverage says why."
    ),
    "unseen": _("The run has too little data to show these: {names}."),
    "no_memory": _("Memory was not sampled often enough in every run."),
    "few_memory": _("The run has too few samples of memory. Run longer, and let soak see the cards or the processes."),
    "fastest_growth": _("The fastest is {names}."),
    "few_matched": ngettext(
        "A run has only one success on a document that passed in all of them. Run longer.",
        "A run has only {n} successes on documents that passed in all of them. Run longer.",
    ),
    "no_shared": _("The runs finished no document in common."),
    "no_text": _("The runs record too little of the same documents' text."),
    "noise_assumed": _("Whole runs are assumed to differ by {noise:.1f}% (--run-noise)."),
    "noise_learnt": _("Whole runs are taken to differ by {noise:.1f}%, from {n} baselines and --run-noise."),
    "not_comparable": _("The runs are not comparable."),
    "baseline_empty": _("It has no finished request."),
    "other_corpus": _("The corpus differs: the runs share {shared:,} of {of:,} documents."),
    "other_fleet": _("The load differs: the number of targets is {run} here and {baseline} there."),
    "other_load": _("The load differs: {first} here and {second} there."),
    "other_seen_load": _(
        "The load differs: an instance had {run:.1f} requests in flight here and {baseline:.1f} there."
    ),
    "other_options": _("The options differ: {names}."),
    "unfinished": _(
        "The run is still going, or it crashed or was interrupted, after {done_s} of {planned_s}. Wait for it, "
        "or use `soak resume`."
    ),
    "not_certain": _("It is not sure to fail."),
    "stopped": _("The run was stopped after {done_s} of {planned_s}. The verdict covers only that time."),
    "resumed": _("The run was resumed. The {gap_s} with no load are left out."),
    "unnamed": _(
        "A run does not name its documents, so all requests are compared as one. "
        "Another mix of documents would look like a change of speed."
    ),
    "partly_shared": _(
        "{pct:.0f}% of requests were for documents that not every run sent, and are left out of the comparison."
    ),
    "baseline_short": _("A baseline ended before its planned time."),
    "itself": _("The run is one of its own baselines."),
    "extended": ngettext(
        "The run was extended. Each look is another chance of error, so this one is at {pct:g}% confidence.",
        "The run was extended {n} times. Each look is another chance of error, so this one is at {pct:g}% confidence.",
    ),
    "chosen": _("From {first}, the newest comparable runs that passed were taken: {n} of its {of}."),
    "none_chosen": _(
        "None of the {of} other runs in {first} both passed and is comparable. Name one with --baseline RUN."
    ),
    "paired_duet": _("Both sides were loaded at once, with {n:,} pairs of requests on {sent:,} of {of:,} documents."),
    "paired_interleave": _(
        "The sides took turns in a random order, with {n:,} pairs of requests on {sent:,} of {of:,} documents."
    ),
    "no_pairs": _("No document passed on both sides."),
    "placed_apart": _(
        "The sides' hardware differs, and pairing cannot remove that: the baseline ran on {first}, "
        "and the candidate on {second}. Start each build on the other's, and compare again with --swapped."
    ),
    "combined": _(
        "Slowdown, failures and text are the mean of this run and {names}, "
        "in which the sides had each other's hardware."
    ),
    "not_swapped": _("The sides were not on each other's hardware."),
    "other_builds": _("The sides' versions are not the same in both."),
    "same_process": _(
        "The candidate is the very process that was the baseline. Move the builds between the cards; "
        "do not just swap the addresses."
    ),
    "uneven_ages": _(
        "The baseline had been up for {baseline_s} and the candidate for {run_s}. A server can slow and grow with "
        "what it has served, which pairing cannot remove. Restart both, and compare again."
    ),
    "uneven_work": _(
        "The baseline had already served {baseline:,.0f} requests, and the candidate {run:,.0f}. A server can slow and "
        "grow with what it has served, which pairing cannot remove. Restart both, and compare again."
    ),
    "uneven_sides": _("The same load was spread over {run} instances of the candidate and {baseline} of the baseline."),
    "baseline_broke": _("The baseline broke: {names}. Only documents that passed on both sides are timed."),
    "host_shared": _(
        "Other work took {run:.0f}% of the servers' cores here and {baseline:.0f}% in the baselines, "
        "which can change their speed by {pct:,.0f}%."
    ),
    "card_shared": _("Other processes used the cards: {run:.1f} a card here, and {baseline:.1f} in the baselines."),
    "host_busy": _(
        "Other work took much of the servers' cores, so whole runs may differ by {noise:.0f}%, "
        "not the {assumed:.1f}% assumed."
    ),
    "noisy_blocks": _(
        "Speed came and went by {noise:.0f}% within the runs, far more than the {assumed:.1f}% by which whole runs "
        "are assumed to differ."
    ),
    "host_slowed": _(
        "The service slowed as other work came to its host or cards, which can explain it. "
        "`soak compare` is not misled by that."
    ),
    "may_level_off": _("Memory was still growing at the end, as a leak or a cache that fills slowly would."),
    "wrong_on": _("The text is wrong on {names}."),
    "uncompared": _("Only {pct}% of the answers could be compared with others for the same document."),
}

"""Every tunable threshold of a judgement, with what it means. docs/figures.md gives what they were measured to do.

A limit on memory, a timeout or a constant of a method is not a threshold, and stays beside its code.
"""

# Instances and cards: their state machines, and the diagnosis that confirms it.
# Evidence is the log of a likelihood ratio; hindsight also asks for the log of the number of places that it tried.

WORKING_FAILURE_RATE, BROKEN_FAILURE_RATE = 0.1, 0.6  # the two hypotheses that an instance's requests are weighed by
LIVE_EVIDENCE = 5.3  # to call an instance failing at once: three failures in a row
LIVE_RECOVERY_EVIDENCE = 5  # and to call it well again: three to five successes in a row
EPISODE_EVIDENCE, RECOVERY_EVIDENCE = 8, 7  # for a diagnosis to confirm each
BURST_FAILURE_RATE = 0.2  # a healthy fleet's errors bunch, so a short episode must stand out even from this rate
LONG_EPISODE_FAILURES = 100  # so many need only be the majority of an episode's requests
SHORT_FAILURE_RATE = 0.8  # fewer, in an episode that ended, must be this share
MIN_STREAK, STREAK_CHANCE = 5, 1e-3  # failures in a row that count with less evidence, if they end the run
STREAK_SHARE = 0.005  # or if they fill this share of it
REPEATS = 4  # like incidents, from which they are told as one
FLAPPING_SHARE, FAILURES_IN_BURSTS = 0.01, 0.6  # of the run and of an instance's failures, for short bursts to count
FLAP_LENGTH_FACTOR = 2  # a flapping instance has failed for good once it is down this much longer than ever before
PARTIAL_SHARE = 0.05  # of its requests that a failed instance must still pass to be told as failing in part
CRASH_LOOP = 3  # deaths of one process
NEIGHBOUR_FAILURE_RATE = 0.2  # an instance on the same card is well if it is shown to fail less than this
MIN_FAILED_FOR_MEDIAN = 3  # instances, before a time is given by which half had failed
TOGETHER, ON_A_CARD = 0.0005, 0.004  # shares of the run within which instances, and those of one card, fail at once
ONE_CARD_CHANCE = 0.05  # that a fault of software keeps to one card so closely as to be taken for the card's
COLD_SILENCE_S, COLD_FAILING_SHARE = 3600, 0.01  # how long an instance may be silent, or fail, before its first success

SILENCE_FACTOR = 3  # times the slowest usual success
MIN_SILENCE_S, MIN_LIVE_SILENCE_S = 2.0, 10.0  # a busy machine can stall this long; live, the wait may yet end well
MIN_STALL_S = 30.0  # for a silence that ended in a success
UNKNOWN_WAIT_S = 1200.0  # with no success to compare with: the default deadline
HANG_CHANCE = 1e-4  # that stray timeouts make a hang anywhere in a run

UNUSED_CARD_PCT = 1.0  # a card whose use never passes this did no work
EMPTY_CARD_MB, EMPTY_CARD_PCT = 4500, 13  # in use with no process on it, at most: Ascend's driver keeps some
LOADED_MODEL_MB, LOADED_MODEL_PCT = 200, 1  # a change of this much in a card's memory shows a process at work
IDLE_CARD_SAMPLES = 12  # with no use, that show a card to be idle even though its memory is held
CPU_FALLBACK_RATIO = 2  # times the CPU a request of its peers on cards, for an instance that holds no card
MILD_SAMPLES = 3  # in a row, before a card's Warning, UNKNOWN or absence, or an unhealthy router worker, counts
VANISHED_INTERVALS = 1.5  # of its own sampling, after which a card that its tool leaves out is missing
PART_NAMED = (
    2  # errors that name a router's worker, or one and an unhealthy sample: a lone one may be a stale connection
)
PART_NAMED_S = 60.0  # within which they must come, where nothing else watches the worker
ROUTER_LAG_S = 5.0  # for how long a router may go on calling a dead worker healthy
WORKER_FAILURES = 10  # tasks in a row, before a router's worker counts as broken

MIN_DOCUMENT_FAILURES = 3  # before a document is blamed
DOCUMENT_CHANCE, SUSPECT_CHANCE = 1e-3, 0.01  # of blaming, and of suspecting, any good document in a run

# What requests have in common: soak.analysis.contrast
CONTRAST_CHANCE = 1e-3  # of naming any feature by chance, over all that were tried
CONTRAST_RATIO = 4  # times as often as their neighbours without the feature must they go wrong
NAMED_LEAD = 0.1  # a feature that the error itself names wins against one that fits this much better
LIMIT_SPREAD, PERIOD_SPREAD = 0.1, 0.2  # within these shares, durations are one limit and waits are one period
SLOW_TIMES = {60.0: 5.0, 3600.0: 3.0}  # its document's usual time that make a request slow, by the run's seconds
CACHE_SPEEDUP, CACHE_SAVES_S = 8, 0.1  # a first parse so many times as long as its repeats, and at least this long
CACHED_DOCUMENTS = 3  # that must show it

# Gradual changes and outliers
LIKE_LOAD = 1.1  # levels of load within this ratio count as one
MORE_WORK = 1.15  # instances that got through this many times more work were given more load, and did not degrade
# The chance of a false rise, for each of the many shapes that are tried on the fleet, and on each instance too.
FLEET_CHANCE, INSTANCE_CHANCE = 2e-5, 5e-7
PASSING_EPISODE = 3  # times the least size, for an episode that ended
BURSTS, BURST_SIZE = 3, 4  # so many bursts, each so many times the least size
FAILURE_RISE = 0.02  # the least rise in the share of requests that fail
EXTRA_FAILURES = 10  # and the fewest failures that it must add
SLOWER = {60.0: 0.5, 600.0: 0.35, 3600.0: 0.15, 6 * 3600.0: 0.1}  # the least slowdown, by the run's seconds
SLOWER_S = 0.02  # and the least that it must add to a usual request
MORE_CPU = {60.0: 0.25, 240.0: 0.15, 3600.0: 0.15, 6 * 3600.0: 0.1}  # the least rise in CPU a request, likewise
CPU_CYCLE = 0.75  # the least rise, in a run under SETTLED_S, on a server that is known to collect in cycles
CPU_SETTLES_S = 120.0  # at most; a rise that is mostly over by then is the server settling to its load
# CPU a request may grow by this power of what a busy host stretches its time: caches go cold, and fewer requests
# share what the server burns whatever the load.
SHARED_CORE_COST = 0.5
EXPLAINS = 0.5  # of a request's extra time: the share that CPU, or waiting for a core, must take to be its cause
SLOW_EPISODE_RUN_S = 3600  # in a shorter run, a slow episode may be the host's
HOTTER_C = 10  # a card that warmed this much as it slowed may be throttling
DRIFT_MEAN, DRIFT_ONE = 0.1, 0.3  # of the text, lost or turned to junk: on average, and in one answer
OUTLIER_SLOWER = {60.0: 0.7, 3600.0: 0.5}  # the least extra time beside its peers, by the run's seconds
OUTLIER_FAILURE_RATIO = 3  # times its peers' failure rate, as well as FAILURE_RISE above it
STALL_TIMES = 3  # as long as the instance usually takes for the document: the request stalled
OUTLIER_SPREADS = 4  # standard deviations of the other peers
OUTLIER_HELD = 1 / 3  # of the run's blocks must show half of the least size, so that one burst is no outlier
OUTLIER_CHANCE = 2e-3  # of naming any well instance of a group by chance

# Where in the code: soak.analysis.where. Shares are of the stack samples.
WHERE_CHANCE = 0.01  # of naming any function by chance in one contrast
WHERE_GAIN = 0.1  # the least that a function must gain, of the samples and of the work
WHERE_EXPLAINS = 0.25  # or, if that is less, this share of the work that a small slowdown added
WHERE_STUCK = 0.5  # a hang must be in it for at least this share
WHERE_USUAL, WHERE_USUAL_WAIT = 0.5, 0.02  # with more in sound times, a function or a wait was always there

# Memory and other resources
SETTLED_S = 1800.0  # until then a server's memory rises in steps as it meets new work
EARLY_SHARE = 0.125  # of a run or of a process's life: whatever memory does in it is a cache that fills
CACHE_SHARE = 0.25  # of the run: the time constant of the slowest cache that growth must be told apart from
CACHE_S = 5 * 3600.0  # a cache as slow as this is still believed in a short run, if its bend shows
SLOWEST_CACHE_S = 12 * 3600.0  # growth that one as slow as this fits as well is a finding, but refutes nothing
FULL_BY = 0.75  # of the run: growth that has stopped by then was a cache of bounded size
# To matter, growth in the later half must be a share of the level, by the run's length, but within these amounts.
LEAK_SHARE = {600.0: 0.1, 3600.0: 0.04, 6 * 3600.0: 0.025}
LEAK_AMOUNTS = {
    "card_memory_mb": (50, 1000),
    "card_memory_pct": (1.5, 3),
    "process_card_memory_mb": (50, 1000),
    "process_memory_mb": (50, 1000),
    "host_memory_mb": (500, 4000),
    "descriptors": (30, 200),
    "disk_mb": (100, 100),
    "inodes": (1000, 1000),
}
LEAK_CHANCE = 2e-4  # one-sided p-value of the rate; small, since a fleet has dozens of series
LEAK_GAIN = 12.0  # F statistic of growth against caches alone
LEAK_LARGE = 3  # growth of this many times the least that matters need only fit better than caches do
LEAK_OVER_SWING = 1.5  # growth must be this many times the range of what the fit leaves unexplained
LEAK_OVER_CYCLE = 0.25  # and in the later half this share of the range of a cycle, which is never taken out exactly
JUMP_SIZE = 6  # a jump must be this many times the least growth that matters: 15% of the level in a long run
LOAD_CHANGE = 0.2  # a change of this share in the requests in flight may move memory
FULL_SHARE = 0.97  # of its limit: memory that stays above it can grow no more
DISK_RUNS = 30  # a disk always fills a little; it matters if it would be full within this many runs

# Coverage, and soak's own limits
MIN_WATCHED_PCT = 95.0  # of the load: a sampled source with less is not covered
MIN_LOG_READ_PCT = 99.0  # a log needs more, since a code is printed once while a state lasts
MAX_LOG_UNREAD_S = 60.0  # and so, however long the run, it may go unread no longer than this in all
SOURCE_SILENCE_FACTOR = 2.0  # a source has stopped when it is silent for so many times its longest earlier pause
MIN_SOURCE_SILENCE_S = 2.0  # and for at least this long
SAMPLE_REACH = 1.5  # periods on each side that a sample speaks for, so that two lost ones leave no gap
MIN_PERIODS = 10  # a run that does not state its period of sampling is taken to last at least this many
MAX_LOST_PCT = 1.0  # of the requests: when soak's own limits and errors take more, the run cannot pass
SOAK_BUSY_PCT = 90.0  # of a core: a load process that uses this much is overloaded
SOAK_LAG_S = 0.25  # and so is one whose event loop is this late, and by a quarter of a usual request's time
LATE_ARRIVAL_S = 0.05  # an arrival that soak came to later than this, and dropped, is soak's loss

# The tolerances of the claims: soak.analysis.claims. A user's rule replaces the one that it names.
DEFAULT_SUCCESS_PCT = 99.0  # by requests and by instance-time
GROUP_FAILURE_RATIO = 2  # one instance or type of document may fail so many times the tolerance, or the fleet's share
WRONG_TOLERANCE_PCT = 1.0  # of the answers that were checked
AGEING_RATIO = 2  # the end may be slower than the start by so many times SLOWER, on a logarithmic scale
GROUP_CHANCE = 1e-3  # of refuting a claim by chance on any one of a run's instances and types of document

# The gate: soak.analysis.gate.
# What a comparison must be shown to exceed when no rule gives its limit.
TOLERANCES = {"max_slowdown": 5.0, "max_failure_rise": 0.5, "max_memory_rise": 10.0, "max_output_loss": 5.0}
EARLY_CONFIDENCE = 99.995  # Bonferroni correction of 95% for a thousand looks at a live run
WINDOWS = 12  # of a run, where no rule gives their length
MIN_MATCHED = 5  # requests of a run on shared documents, below which their spread says nothing
MAX_LOAD_RATIO = 1.3  # beyond this, a load that was inferred from the requests counts as another
# The assumed noise between runs weighs as much as this many baselines, until their spread is less likely than this.
PRIOR_WEIGHT, PRIOR_FITS = 16, 0.1
# The first extension of a run is judged with this share of the gate's chance of error, and each further one with half
# of the one before (alpha spending).
EXTENSION_SHARE = 0.1
OTHER_CPU_PCT = 10.0  # other work that changes what is left of the cores by less than this is taken to be the same
OTHER_ON_CARDS = 0.1  # and the same, in other processes on a card
BUSY_HOST_NOISE = 0.25  # by which runs of work on the CPU differ where others take all the cores that they can
NOISY_BLOCKS = 4  # times the assumed noise between runs: blocks that differ more show that the assumption is wrong
FOLDER_BASELINES = 3  # the newest comparable runs that passed, of a folder

# Comparisons in pairs: soak.analysis.gate.pairs and soak.run.compare
UNSEEN_RATIO = 2.0  # however alike the pairs have been, the interval allows for one in which a side took so much longer
MIN_PAIRS, MIN_COMPARE_S = 100, 20.0  # before a pass ends a run; a fault in 3% of requests then shows 19 times in 20
FIRST_LOOK_S, LOOK_GROWTH, MAX_LOOKS = 8.0, 1.2, 50  # so many looks, ever further apart, last for 16 hours
TEXT_TOLERANCE_POINTS = 1.0  # of the answers: so many more may stray from the baseline's text, where no rule says
SHARED_FAILURE_PCT = 20.0  # of its requests, the most that a candidate may fail because the baseline does too
UNEVEN_AGE_S = 3600.0  # a side that has been up so much longer has probably served other work
UNEVEN_WORK = 100  # requests; so many more cost MinerU 4.0.12 about 2% on the smallest documents
CORES_A_REQUEST = 4  # with fewer for each request in flight, sides on one host compete even on cards of their own

# Capacity: soak.analysis.capacity
KNEE_SHARE = 0.9  # of the ceiling: "about the full throughput"
# Of what each worker has brought so far: further workers that bring more than the first are still needed, and those
# that bring less than the second show a ceiling.
RISING_GAIN, FLAT_GAIN = 0.7, 0.35
PLATEAU_SHARE = 0.97  # of the best step: the steps above it are pooled into the ceiling
MIN_STEP_NOISE = 0.004  # the least relative error that a step's throughput is taken to have
STEADY_SCATTER = 0.02  # between steps at one load: with no more than this, the last round of steps is left out
VAGUE_RANGE = 2.0  # the high end of a plan's range over its low end
MIN_RUN_NOISE = 0.012  # by which a later run is taken to differ, however well the steps agreed
CORNER_ERRORS = 3.0  # standard errors by which a step may miss the curve of a server with fixed slots
BROKEN_STEP_PCT = 50.0  # with less success than this past the knee, more load only does harm
RECOVERED_SHARE = 0.85  # of the earlier throughput at the same load
MIN_STEP_ROUNDS, MIN_STEP_ANSWERS = 2, 8  # a step with fewer answers for each slot, or in all, is too short to trust
SATURATED_PCT = 85.0  # use of a card or of a host's CPU that makes it the limit
IDLE_CARD_PCT, WORKING_CARD_PCT = 10.0, 40.0  # a card under the first is idle while another is over the second
FAILING_STEP_POINTS = 10.0  # more failures than at the lightest step, that make them the limit
FAILING_THROUGHOUT_PCT = 5.0  # failures at the lightest step that put the whole study in doubt
REFUSING_PCT = 1.0  # of a step's requests: so many 429s and 503s show a limit on concurrency
SAME_WORK_RATIO = 1.25  # a work time within this many times that of the lightest load has not grown
CARD_MEMORY_SHARE = 0.9  # of a card, that a plan's instances may fill
SPARES_ENOUGH = 0.99  # of the time, a plan's spare instances must do
SURVIVING_SHARE = 0.95  # of the instances, should reach their planned restart
MIN_MTBF_RESTARTS = 20  # times the length of a restart: a lower bound on the MTBF below this sizes no spares

# The text of answers: soak.model.answers and soak.model.wrong_output

# An answer is odd, clearly odd or gross when, in changed words, changed numbers or bytes of length, it lies further
# from its document's reference than (a factor) times the document's own variation plus (a margin), and further than (a
# share) of the document. The shares stop growing at TEXT_MAX_FLOOR margins, so that a long document can be wrong too.
TEXT_LEVELS = (
    (3.0, (2.5, 0.2, 25.0), (0.005, 0.0, 0.002)),
    (4.0, (4.0, 1.7, 40.0), (0.02, 0.005, 0.005)),
    (5.0, (5.0, 2.5, 50.0), (0.1, 0.08, 0.04)),
)
TEXT_MAX_FLOOR = 200
TEXT_PANEL = (5, 15)  # the fewest and the most early answers from which a reference is learnt
TEXT_EXACT_ANSWERS = 10  # so many equal answers, and no others, show a document that does not vary
TEXT_MIN_ANSWERS = 3  # a document with fewer is not compared
TEXT_JUNK_PCT, TEXT_GARBLED_PCT = 10, 3  # a rise by so many points names the kind: a loop, or garbled
TEXT_SWAP_RATIO = 4  # so many times closer to another document's text than to its own, an answer is that document's
TEXT_SWAP_SHARE = 0.15  # of its words or numbers must have changed, since two documents may be nearly the same
WRONG_ALPHA = (5e-4, 2e-3, 2e-2)  # for each level, the chance of blaming sound instances that have such answers at all
WRONG_LIVE_LOOKS = 1000  # a live view looks again and again, so it divides that chance by this
WRONG_RATIO, WRONG_MIN_SHARE = 3.0, 0.01  # so many times the share elsewhere, and at least this share of answers
WRONG_MIN_ANSWERS = 3  # on an instance
WRONG_SPREAD = 0.7  # of the documents that chance would strike; fewer, and it is those documents' own variation
# An answer beside its document's own text: soak.model.own_text.
OWN_WORDS_PCT, OWN_NUMBERS_PCT, OWN_PAGES_PCT = 80, 50, 97  # the least that it must hold
OWN_UNRELATED_PCT = 35  # of the words; with fewer it is not this document's text at all
OWN_CHANGED_PCT, OWN_MIN_CHANGED = 5, 2  # the most of its numbers that may be other ones, and the fewest that count
OWN_EXTRA_PCT = 25  # the most that it may add, beyond what the document's pictures could hold
OWN_PAGE_HELD = 0.1  # of the pairs of words that stand on one page alone; with fewer the page is lost
OWN_MIN_WORDS, OWN_MIN_NUMBERS, OWN_MIN_PAIRS = 12, 10, 12  # to judge a document's words, its numbers, and a page
OWN_MISFIT_SHARE = 0.1  # of the answers: so many may miss their own text on every instance alike, as a drawing's do
RUNAWAY_MARKS, RUNAWAY_LEADERS = 12, 1000  # in a row: marks such as ! and ?, and the dots and dashes of a ruled line
UNRELATED_SHARE = 0.5  # of two texts' pairs of words; where more differ, they are not of one document
KNOWN_MATCH_PCT = 90  # of a sentence of the known-answer page, by edit distance
KNOWN_MAX_CHARS = 4000  # of an answer to that page that are read and kept
KNOWN_MISSES = 3  # in a row, each with a fresh number, since a sound engine misreads a digit now and then
TEXT_MIN_COMPARED_PCT = 50.0  # of the answers; with fewer, "no wrong output" is not said
# Errors that soak does not know: soak.analysis.log_errors.
ONSET_NEAR_S, ONSET_NEAR_SHARE = 10.0, 0.05  # of the load, whichever is longer: so near to an onset, an error is at it
USUAL_ERROR_SHARE = 0.1  # of the load; an error that began within it was there from the start

# The search: soak.analysis.tune
TUNE_GAIN = 0.05  # the least gain that is worth a change; settings that differ by less are equals
TUNE_NO_GAIN = 0.25  # a confirmation that cannot rule out this much is inconclusive
TUNE_CONFIDENCE = 0.99  # of a gain and of ageing; above the usual, since a search may look more than once
TUNE_CONFIRMATIONS, TUNE_ROUNDS = 2, 6  # the most challengers that get a chance, and the fewest rounds that count
TUNE_AGEING = 0.05  # the least rise in the time for a document, over the later part of a trial, that is extrapolated
TUNE_HORIZON_S = 600.0  # of load, or half of the search if that is more: a setting is ranked by its speed then
TUNE_LIFE = 0.08  # of a search, but no more than the horizon: the least load that a winner must take from one start
TUNE_OUTLAST = 1.25  # times the requests after which any setting was seen to slow, that a winner must have served

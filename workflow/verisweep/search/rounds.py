"""Running a study's search from its start, to the plan of its answers.

A search is deterministic. So after a crash it starts again, and finds its earlier rounds stored.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from verikernels.parameters import Column, Points, count, runs_of
from verisweep.engine.evaluator import Evaluator
from verisweep.engine.planning import Options, with_tables
from verisweep.search import trials as recording
from verisweep.search.answers import Answers, Asker
from verisweep.search.fitting import fit
from verisweep.search.optimizing import optimize
from verisweep.search.precision import replicate_until
from verisweep.search.trials import Trials, study_at
from verisweep.store.plans import Plan
from verisweep.study.document.sections import Until
from verisweep.study.load import Study
from verisweep.study.questions.measures import parameter_values

_MOST_WARNINGS = 10
Described = dict[str, tuple[Column, str]]


class _OutdatedError(Exception):
    """Stored points that the search has used proved to be outdated."""


def search(
    evaluator: Evaluator, study: Study, options: Options, before_round: Callable[[Plan], object]
) -> Plan:
    """Returns the plan of the answers, which has yet to be completed.

    `before_round` is called with each round's plan. It may raise, to have that round solved elsewhere.
    """
    options = replace(options, first_serial=options.first_serial or evaluator.index.next_serial)
    while True:
        try:
            with np.errstate(all="ignore"):
                return _Search(evaluator, study, options, before_round).run()
        except _OutdatedError:
            continue


class _Search:
    def __init__(
        self, evaluator: Evaluator, study: Study, options: Options, before_round: Callable[[Plan], object]
    ) -> None:
        self._evaluator, self._study, self._options, self._before_round = (
            evaluator,
            study,
            options,
            before_round,
        )
        # A round's points get their verdicts and the second check. The sample is kept for the answers.
        quick = replace(study, document=study.document.model_copy(update={"verify_budget_s": 0.0}))
        self._trials = Trials(quick, evaluator.index.folder, self._evaluate)
        self._first: Study | None = None

    def _plan(self, study: Study) -> Plan:
        evaluator, n_outdated = self._evaluator, self._evaluator.n_outdated
        plan = evaluator.plan(study, self._options)
        if self._first and plan.header.to_verify and plan.header.cohort and not self._options.is_mixed:
            # New points will be compared with those of the rounds so far, which may be of an earlier run.
            self._options = replace(self._options, is_mixed=True)
            evaluator.plan(self._first, self._options)
            plan = evaluator.plan(study, self._options)
        if self._first and evaluator.n_outdated > n_outdated:
            raise _OutdatedError
        self._first = self._first or study
        return plan

    def _evaluate(self, study: Study) -> Plan:
        self._before_round(plan := self._plan(study))
        self._evaluator.complete(plan)
        return plan

    def run(self) -> Plan:
        document, given = self._study.document, self._study.given
        if isinstance(document.replicates, Until):
            counts, is_enough, notes = replicate_until(self._study, self._trials, document.replicates)
            searches, replicates = runs_of(counts)
            found = _states(is_enough, notes, counts)
            return self._answered(
                searches, {"replicate": replicates}, {"found": _rows(found, searches)}, notes[is_enough]
            )
        # Without `replicates`, a kernel that draws random numbers has the one that it has by default.
        is_noisy = "replicate" in given.parameters and "replicate" not in given.keys
        n_replicates = document.replicates or int(is_noisy and bool(document.optimize))
        asker = Asker(self._study, self._trials, range(n_replicates) or None)
        if document.fit:
            return self._with_answers(fit(asker))
        if document.optimize:
            return self._with_answers(optimize(asker))
        return self._with_answers(asker.roots(asker.searches, {}))

    def _with_answers(self, answers: Answers) -> Plan:
        given, n_searches, n_each = self._study.given, len(answers.notes), len(answers.replicates or [0])
        searches = np.repeat(np.arange(n_searches), n_each)
        # A search without any answer shows the point that the study was checked with.
        columns = {
            name: np.where(
                answers.has_answer, column, parameter_values(given.parameters[name], given.columns[name])
            )[searches]
            for name, column in answers.chosen.items()
        }
        if answers.replicates:
            columns["replicate"] = np.tile(np.array(answers.replicates), n_searches)
        tried = self._trials.record([*answers.chosen])
        n_tried = np.bincount(tried.get("search_point", searches[:0]), minlength=n_searches)
        found = _states(answers.is_converged, answers.notes, n_tried) | answers.found
        tables = {"found": _rows(found, searches), **answers.tables}
        if tried:
            tables["tried"] = {
                name: (c, recording.DESCRIPTIONS.get(name, "As in the root group"))
                for name, c in tried.items()
            }
        for table in tables.values():
            if "search_point" in table:
                table["search_point"] = table["search_point"][0] * n_each, table["search_point"][1]
        return self._answered(searches, columns, tables, answers.notes[answers.is_converged])

    def _answered(
        self, searches: Column, columns: Points, tables: dict[str, Described], notes: Column
    ) -> Plan:
        """`notes` are those that make warnings."""
        study, n_searches = study_at(self._study, searches, columns), count(self._study.given.columns)
        if len(searches) > n_searches:
            study = replace(study, given=replace(study.given, axes=[*study.given.axes, ["replicate"]]))
        tally = Counter(note for note in notes if note)
        warnings = [
            note if n_searches == 1 else f"in {n:,} of {n_searches:,} searches, {note}"
            for note, n in tally.most_common(_MOST_WARNINGS)
        ]
        if (trials := self._trials).first_fault:
            warnings.append(
                f"points without a sound answer were passed over. The first: {trials.first_fault}"
            )
        if trials.n_rootless:
            warnings.append(f"{trials.n_rootless:,} point(s) at which no root was found were passed over")
        if trials.n_refused:
            warnings.append(
                f"{trials.n_refused:,} refused point(s) were passed over. The first: {trials.first_refusal}"
            )
        return with_tables(self._plan(study), tables, warnings)


def _states(is_converged: Column, notes: Column, n_points: Column) -> Described:
    return {
        "note": (notes, ""),
        "search_converged": (
            is_converged.astype(np.int8),
            "1 if the search converged, or reached its precision",
        ),
        "search_points": (n_points, "The number of points that the search tried"),
    }


def _rows(found: Described, searches: Column) -> Described:
    """From an entry for each search, or for each search and replicate, to one for each point."""
    return {
        name: (c.ravel() if c.ndim > 1 else c[searches], description)
        for name, (c, description) in found.items()
    }
